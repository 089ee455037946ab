// This keeps Go's tools out of node_modules.
module github.com/drover-vm/drover/web
