#!/bin/bash
# Starts Redis on PORT, runs a client against it, and stops it: loaded_redis.sh PORT CLIENT...
set -e
redis-server --bind 127.0.0.1 --port "$1" --save '' >/dev/null &
server=$!
trap 'kill "$server"; wait' EXIT
# Only our own server reports this number.
until redis-cli -p "$1" info server 2>/dev/null | grep -q "^process_id:$server\b"; do
  kill -0 "$server"
  sleep 0.01
done
"${@:2}"
