apiVersion: v2
name: mserve
description: A model server that runs TorchServe archives, handlers and clients unchanged.
type: application
version: 0.1.0
kubeVersion: ">=1.25.0-0"
