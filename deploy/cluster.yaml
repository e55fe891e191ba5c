# A standing Ray cluster on AWS, for `sage submit`. This file has not been run: no cloud account was at hand.
#
# Push the image of deploy/Dockerfile, put its name and your instance profile below, and then:
#
#     ray up deploy/cluster.yaml                 # also gives the nodes your token, ~/.ray/auth_token
#     ray dashboard deploy/cluster.yaml &        # an SSH tunnel: the dashboard is open to nothing else
#     sage submit job.yaml --address http://127.0.0.1:8265
#     ray down deploy/cluster.yaml
cluster_name: sage
auth_mode: token
max_workers: 2

provider:
  type: aws
  region: us-west-2
auth:
  ssh_user: ubuntu
docker:
  image: registry.example.com/sage-graph:0.2.0
  container_name: sage
  run_options: ["--ulimit nofile=65536:65536"]

head_node_type: head
available_node_types:
  head:
    # The head runs the job's driver, and leaves the work to the others.
    resources: {CPU: 0}
    node_config: &machine
      InstanceType: m6i.2xlarge
      # Every node reads and writes your bucket with this profile's role. The head also starts workers with it, so
      # it needs EC2's rights and iam:PassRole.
      IamInstanceProfile: {Name: my-instance-profile}
      BlockDeviceMappings:
        - DeviceName: /dev/sda1
          Ebs: {VolumeSize: 256, VolumeType: gp3}
  worker:
    # A job shares out the nodes that are up when it starts.
    min_workers: 2
    max_workers: 2
    resources: {}
    node_config: *machine

# The image has everything. Left out, these would take Ray's defaults, which call pip.
setup_commands: []
head_setup_commands: []

head_start_ray_commands:
  - ray stop
  - ray start --head --port=6379 --object-manager-port=8076 --autoscaling-config=~/ray_bootstrap_config.yaml
worker_start_ray_commands:
  - ray stop
  - ray start --address=$RAY_HEAD_IP:6379 --object-manager-port=8076
