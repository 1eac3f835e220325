module github.com/executor/executor/examples/pipeline

go 1.27

require (
	github.com/executor/executor v0.0.0
	github.com/stretchr/testify v1.12.1
	golang.org/x/text v0.45.0
	golang.org/x/time v0.16.0
)

require go.yaml.in/yaml/v3 v3.0.6 // indirect

replace github.com/executor/executor => ../..
