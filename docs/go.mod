module github.com/executor/executor/docs

go 1.26.0

require (
	github.com/cenkalti/backoff/v5 v5.0.3
	github.com/robfig/cron/v3 v3.0.1
	github.com/executor/executor v0.0.0
	github.com/stretchr/testify v1.12.1
	golang.org/x/time v0.16.0
)

require go.yaml.in/yaml/v3 v3.0.5 // indirect

replace github.com/executor/executor => ..
