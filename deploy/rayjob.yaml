# One `sage run` on a Ray cluster that KubeRay makes for it and then removes.
# This file has not been run: no Kubernetes was at hand. `authOptions` needs KubeRay 1.6 or later.
#
# Push the image of deploy/Dockerfile, put its name and your bucket below, and then:
#
#     kubectl create secret generic sage-storage --from-env-file=aws.env
#     kubectl apply -f deploy/rayjob.yaml
#
# Every pod must reach the tables and the output. A retry resumes from the last checkpoint there.
apiVersion: v1
kind: ConfigMap
metadata:
  name: sage-job
data:
  job.yaml: |
    output: s3://my-bucket/runs/shop
    edges:
      bought:
        path: s3://my-bucket/purchases/
        source: {type: user, column: user_id}
        target: {type: item, column: item_id}
        time: timestamp
    train: {workers: 2}
---
apiVersion: ray.io/v1
kind: RayJob
metadata:
  name: sage-run
spec:
  entrypoint: sage run /job/job.yaml
  runtimeEnvYAML: |
    env_vars: {SAGE_WAIT_FOR_CLUSTER: "600"}
  backoffLimit: 2
  shutdownAfterJobFinishes: true
  rayClusterSpec:
    rayVersion: "2.61.0"
    authOptions: {mode: token}
    headGroupSpec:
      # The head runs the job's driver, and leaves the work to the others.
      rayStartParams: {num-cpus: "0"}
      template: &pod
        spec:
          containers:
            - name: ray
              image: registry.example.com/sage-graph:0.2.0
              envFrom:
                - secretRef: {name: sage-storage}
              resources:
                limits: {cpu: "8", memory: 32Gi}
              volumeMounts:
                - {name: job, mountPath: /job}
          volumes:
            - name: job
              configMap: {name: sage-job}
    workerGroupSpecs:
      - groupName: trainers
        replicas: 2
        minReplicas: 2
        maxReplicas: 2
        rayStartParams: {}
        template: *pod
