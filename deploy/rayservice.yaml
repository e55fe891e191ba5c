# A published model on Ray Serve, behind the Service `sage-serve-svc` that KubeRay makes for it.
# This file has not been run on Kubernetes. `authOptions` needs KubeRay 1.6 or later.
#
# Push the image of deploy/Dockerfile, put its name and your bucket below, and then:
#
#     kubectl create secret generic sage-storage --from-env-file=aws.env
#     kubectl create secret generic sage-token --from-literal=SAGE_TOKEN="$(openssl rand -hex 32)"
#     kubectl apply -f deploy/rayservice.yaml
#
# Replicas pick up each version that is published to the output, with no new deployment.
apiVersion: ray.io/v1
kind: RayService
metadata:
  name: sage
spec:
  serveConfigV2: |
    applications:
      - name: sage
        import_path: sage.cluster.serve:build
        args: {output: "s3://my-bucket/runs/shop"}
        deployments:
          - name: sage
            num_replicas: 2
            ray_actor_options: {num_cpus: 2}
  rayClusterConfig:
    rayVersion: "2.61.0"
    authOptions: {mode: token}
    headGroupSpec:
      rayStartParams: {num-cpus: "0"}
      template: &pod
        spec:
          containers:
            - name: ray
              image: registry.example.com/sage-graph:0.2.0
              envFrom:
                - secretRef: {name: sage-storage}
                - secretRef: {name: sage-token}
              resources:
                limits: {cpu: "2", memory: 8Gi}
    workerGroupSpecs:
      - groupName: replicas
        replicas: 2
        minReplicas: 2
        maxReplicas: 2
        rayStartParams: {}
        template: *pod
