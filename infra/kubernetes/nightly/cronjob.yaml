# Not a RayCronJob, which is alpha and has no concurrency policy.
apiVersion: batch/v1
kind: CronJob
metadata:
  name: fmlp-nightly
spec:
  schedule: 0 2 * * *
  timeZone: Etc/UTC
  concurrencyPolicy: Forbid # the pod runs as long as the RayJob that it starts
  startingDeadlineSeconds: 3600
  jobTemplate:
    spec:
      backoffLimit: 0 # start.py retries the RayJob, unless that cannot help
      template: # the kustomization adds the affinity and annotations of the RayJob's head
        spec:
          serviceAccountName: fmlp-schedule
          restartPolicy: Never
          securityContext:
            runAsNonRoot: true
            seccompProfile: { type: RuntimeDefault }
          containers:
            - name: start
              image: fmlp-cpu
              command: [python, -u, /schedule/start.py]
              args: [--fail-on, "drift,errors>1%"] # appended to the RayJob's entrypoint
              securityContext:
                allowPrivilegeEscalation: false
                capabilities: { drop: [ALL] }
              resources:
                requests: { cpu: 10m, memory: 64Mi }
                limits: { cpu: 500m, memory: 128Mi }
              volumeMounts:
                - { name: schedule, mountPath: /schedule, readOnly: true }
          volumes:
            - name: schedule
              configMap: { name: fmlp-schedule }
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: fmlp-schedule
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: fmlp-schedule
rules:
  - { apiGroups: [ray.io], resources: [rayjobs], verbs: [create] }
  - { apiGroups: [ray.io], resources: [rayjobs], verbs: [get], resourceNames: [fmlp-template] }
  - { apiGroups: [ray.io], resources: [rayjobs], verbs: [get, delete], resourceNames: [fmlp-nightly] }
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: fmlp-schedule
roleRef: { apiGroup: rbac.authorization.k8s.io, kind: Role, name: fmlp-schedule }
subjects:
  - { kind: ServiceAccount, name: fmlp-schedule }
