#!/bin/bash
# Runs a command, and prints its wall time as JSON if it succeeds.
start=${EPOCHREALTIME/[.,]/}
"$@" || exit
echo "{\"seconds\": $((${EPOCHREALTIME/[.,]/} - start))e-6}"
