apiVersion: v2
name: hfcache
description: A cache of the Hugging Face Hub on every node, in one place, or both
type: application
version: 0.2.0
kubeVersion: ">=1.30.0-0"
