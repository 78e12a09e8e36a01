#!/bin/sh
# Cargo runs this in place of rustc for the workspace's own crates, so built dependencies are reused as they are.
exec "$@" -C instrument-coverage
