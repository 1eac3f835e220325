module github.com/executor/executor/verify

go 1.27

replace github.com/executor/executor => ..

require (
	github.com/anishathalye/porcupine v1.3.1
	github.com/executor/executor v0.0.0
	github.com/stretchr/testify v1.12.1
	go.uber.org/goleak v1.3.0
	pgregory.net/rapid v1.3.0
)

require go.yaml.in/yaml/v3 v3.0.6 // indirect
