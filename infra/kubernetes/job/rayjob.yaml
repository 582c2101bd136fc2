apiVersion: ray.io/v1
kind: RayJob
metadata:
  name: fmlp
spec:
  entrypoint: >-
    fmlp run --job /opt/fmlp/jobs/nightly.yaml
    s3://amzn-s3-demo-images/dermoscopy s3://amzn-s3-demo-results/nightly
  backoffLimit: 1 # the retry resumes from the committed rows
  activeDeadlineSeconds: 72000 # 20 hours, so that a nightly run ends before the next
  preRunningDeadlineSeconds: 1800 # fails a head that cannot start, as with a wrong image name
  shutdownAfterJobFinishes: true
  ttlSecondsAfterFinished: 600
  submitterPodTemplate:
    metadata:
      annotations: &no-eviction
        cluster-autoscaler.kubernetes.io/safe-to-evict: "false"
        karpenter.sh/do-not-disrupt: "true"
    spec:
      affinity: &on-demand-node
        nodeAffinity: # EKS and GKE label their spot nodes, but do not always taint them
          requiredDuringSchedulingIgnoredDuringExecution:
            nodeSelectorTerms:
              - matchExpressions:
                  - { key: eks.amazonaws.com/capacityType, operator: NotIn, values: [SPOT] }
                  - { key: karpenter.sh/capacity-type, operator: NotIn, values: [spot] }
                  - { key: cloud.google.com/gke-spot, operator: NotIn, values: ["true"] }
                  - { key: cloud.google.com/gke-preemptible, operator: NotIn, values: ["true"] }
      restartPolicy: Never
      automountServiceAccountToken: false
      securityContext: &pod
        runAsNonRoot: true
        seccompProfile: { type: RuntimeDefault }
      containers:
        - name: submitter
          image: fmlp-cpu
          securityContext: &container
            allowPrivilegeEscalation: false
            capabilities: { drop: [ALL] }
          resources:
            requests: { cpu: 100m, memory: 512Mi }
            limits: { cpu: "1", memory: 1Gi }
  rayClusterSpec:
    rayVersion: 2.61.0
    authOptions: { mode: token }
    enableInTreeAutoscaling: true
    autoscalerOptions:
      version: v2
      idleTimeoutSeconds: 300
      securityContext: *container
    # The head runs the driver, which lists, plans and commits. It runs no tasks, and avoids spot nodes.
    headGroupSpec:
      rayStartParams: { num-cpus: "0" }
      template:
        metadata:
          annotations: *no-eviction
        spec:
          serviceAccountName: fmlp-head
          restartPolicy: Never
          securityContext: *pod
          affinity: *on-demand-node
          containers:
            - name: ray-head
              image: fmlp-cpu
              securityContext: *container
              resources:
                requests: { cpu: "4", memory: 16Gi }
                limits: { cpu: "4", memory: 16Gi }
    # Both groups scale from zero, so a run without new images starts no worker for extraction.
    workerGroupSpecs:
      - groupName: cpu
        replicas: 0
        minReplicas: 0
        maxReplicas: 16
        rayStartParams: {}
        template:
          spec:
            serviceAccountName: fmlp-worker
            automountServiceAccountToken: false
            restartPolicy: Never
            securityContext: *pod
            tolerations:
              - &spot { key: spot, operator: Exists, effect: NoSchedule }
              - &gke-spot { key: cloud.google.com/gke-spot, operator: Exists, effect: NoSchedule }
              - &aks-spot { key: kubernetes.azure.com/scalesetpriority, operator: Exists, effect: NoSchedule }
            containers:
              - name: ray-worker
                image: fmlp-cpu
                securityContext: *container
                resources:
                  requests: { cpu: "7", memory: 24Gi }
                  limits: { cpu: "7", memory: 24Gi }
      - groupName: gpu
        replicas: 0
        minReplicas: 0
        maxReplicas: 2 # set to 0 if Kubernetes has no GPU nodes, or a large job waits five minutes for one
        rayStartParams: { num-cpus: "0" } # keeps decoding and measuring off these nodes
        template:
          spec:
            serviceAccountName: fmlp-worker
            automountServiceAccountToken: false
            restartPolicy: Never
            securityContext: *pod
            tolerations:
              - *spot
              - *gke-spot
              - *aks-spot
              - { key: nvidia.com/gpu, operator: Exists, effect: NoSchedule }
            containers:
              - name: ray-worker
                image: fmlp-cuda
                securityContext: *container
                resources:
                  requests: { cpu: "3", memory: 12Gi, nvidia.com/gpu: "1" }
                  limits: { cpu: "3", memory: 12Gi, nvidia.com/gpu: "1" }
