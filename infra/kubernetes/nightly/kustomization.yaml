# The RayJob of ../job, every night: kubectl apply -k infra/kubernetes/nightly
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: fmlp
resources:
  - ../job
  - cronjob.yaml
configMapGenerator:
  - name: fmlp-schedule
    files: [start.py]
patches:
  # The suspended RayJob starts no pods. It is the template that start.py copies for each run.
  - target: { kind: RayJob }
    patch: |-
      - { op: replace, path: /metadata/name, value: fmlp-template }
      - { op: add, path: /spec/suspend, value: true }
replacements:
  - source: { kind: RayJob, fieldPath: spec.rayClusterSpec.headGroupSpec.template.spec.containers.0.image }
    targets:
      - select: { kind: CronJob }
        fieldPaths: [spec.jobTemplate.spec.template.spec.containers.0.image]
  - source: { kind: RayJob, fieldPath: spec.rayClusterSpec.headGroupSpec.template.spec.affinity }
    targets:
      - select: { kind: CronJob }
        fieldPaths: [spec.jobTemplate.spec.template.spec.affinity]
        options: { create: true }
  - source: { kind: RayJob, fieldPath: spec.rayClusterSpec.headGroupSpec.template.metadata.annotations }
    targets:
      - select: { kind: CronJob }
        fieldPaths: [spec.jobTemplate.spec.template.metadata.annotations]
        options: { create: true }
