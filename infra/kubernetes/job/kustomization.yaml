# One run on a dedicated Ray cluster: kubectl apply -k infra/kubernetes/job
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: fmlp
resources:
  - account.yaml
  - rayjob.yaml
images:
  - { name: fmlp-cpu, newName: registry.example.com/fmlp, newTag: 0.1.0-cpu }
  - { name: fmlp-cuda, newName: registry.example.com/fmlp, newTag: 0.1.0-cuda }
