apiVersion: v2
name: din
description: Serve one language model from several unequal machines
type: application
version: 0.1.0
appVersion: 0.1.0
annotations:
  artifacthub.io/license: Apache-2.0
kubeVersion: ">=1.30.0-0"
