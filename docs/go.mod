module github.com/executor/executor/docs

go 1.27

require (
	github.com/cenkalti/backoff/v7 v7.1.5
	github.com/robfig/cron/v3 v3.0.1
	github.com/executor/executor v0.0.0
	github.com/stretchr/testify v1.12.1
	golang.org/x/time v0.16.0
)

require go.yaml.in/yaml/v3 v3.0.6 // indirect

replace github.com/executor/executor => ..
