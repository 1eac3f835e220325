module github.com/executor/executor/examples/httpserver

go 1.27

require (
	github.com/prometheus/client_golang v1.25.0
	github.com/executor/executor v0.0.0-20270108154507-f253491f43f0
	github.com/executor/executor/contrib/promexecutor v0.0.0-00010101000000-000000000000
	github.com/stretchr/testify v1.12.1
)

require (
	github.com/beorn7/perks v1.0.1 // indirect
	github.com/cespare/xxhash/v2 v2.3.0 // indirect
	github.com/munnerz/goautoneg v0.0.0-20191010083416-a7dc8b61c822 // indirect
	github.com/pandatix/go-abnf v0.6.0 // indirect
	github.com/prometheus/client_model v0.6.3 // indirect
	github.com/prometheus/common v0.75.0 // indirect
	github.com/prometheus/procfs v0.23.0 // indirect
	go.yaml.in/yaml/v3 v3.0.6 // indirect
	golang.org/x/sys v0.51.0 // indirect
	google.golang.org/protobuf v1.36.12 // indirect
)

replace (
	github.com/executor/executor => ../..
	github.com/executor/executor/contrib/promexecutor => ../../contrib/promexecutor
)
