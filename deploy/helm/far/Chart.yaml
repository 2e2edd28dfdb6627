apiVersion: v2
name: far
description: Far memory for unmodified Linux programs
type: application
version: 0.1.0
appVersion: "0.1.0"
