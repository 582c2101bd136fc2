apiVersion: v1
kind: Namespace
metadata:
  name: fmlp
---
# Ray's pods get their S3 permissions from these accounts. KubeRay binds the autoscaler's role to the head's.
apiVersion: v1
kind: ServiceAccount
metadata:
  name: fmlp-head
  annotations:
    eks.amazonaws.com/role-arn: arn:aws:iam::111122223333:role/fmlp-head # with infra/aws/head-policy.json
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: fmlp-worker
  annotations:
    eks.amazonaws.com/role-arn: arn:aws:iam::111122223333:role/fmlp-worker # with infra/aws/worker-policy.json
