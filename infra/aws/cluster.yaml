# A Ray cluster of EC2 instances. Replace the account ID 111122223333 and the security group, and first create two
# roles, each with an instance profile of the same name:
#   fmlp-head    with head-policy.json and head-autoscaler-policy.json
#   fmlp-worker  with worker-policy.json
#   ray up infra/aws/cluster.yaml
#   ray dashboard infra/aws/cluster.yaml    # a tunnel to http://localhost:8265
cluster_name: fmlp
auth_mode: token
max_workers: 18
idle_timeout_minutes: 5

provider:
  type: aws
  region: us-east-1 # the ISIC Archive's region
  cache_stopped_nodes: false
auth:
  ssh_user: ubuntu

docker:
  image: 111122223333.dkr.ecr.us-east-1.amazonaws.com/fmlp:0.1.0-cpu
  container_name: fmlp
  run_options: ["--ulimit nofile=65536:65536"]
initialization_commands:
  - >-
    aws ecr get-login-password --region us-east-1
    | docker login --username AWS --password-stdin 111122223333.dkr.ecr.us-east-1.amazonaws.com

head_node_type: head
available_node_types:
  head:
    resources: { CPU: 0 } # runs the driver, but no tasks
    node_config:
      <<: &instance
        # Includes Docker and the NVIDIA driver. Ray's default AMI is Ubuntu 18.04.
        ImageId: resolve:ssm:/aws/service/deeplearning/ami/x86_64/base-oss-nvidia-driver-gpu-ubuntu-22.04/latest/ami-id
        # It must allow all traffic from itself, and SSH from your address. Ray's default group allows SSH from anywhere.
        SecurityGroupIds: [sg-0123456789abcdef0]
        MetadataOptions: { HttpTokens: required }
        BlockDeviceMappings:
          - DeviceName: /dev/sda1
            Ebs: { VolumeSize: 150, VolumeType: gp3, Encrypted: true }
      InstanceType: m6i.xlarge
      IamInstanceProfile: { Name: fmlp-head } # Ray's default profile has full access to S3
  cpu:
    min_workers: 0
    max_workers: 16
    resources: {}
    node_config:
      <<: *instance
      InstanceType: m6i.2xlarge
      IamInstanceProfile: { Name: fmlp-worker }
      InstanceMarketOptions: { MarketType: spot }
  gpu:
    min_workers: 0
    max_workers: 2
    resources: { CPU: 0, GPU: 1 } # keeps decoding and measuring off these nodes
    docker:
      worker_image: 111122223333.dkr.ecr.us-east-1.amazonaws.com/fmlp:0.1.0-cuda
      worker_run_options: ["--env NVIDIA_VISIBLE_DEVICES=all"] # Ray selects the NVIDIA runtime, but no device
    node_config:
      <<: *instance
      InstanceType: g6.xlarge
      IamInstanceProfile: { Name: fmlp-worker }
      InstanceMarketOptions: { MarketType: spot }

# The image has all dependencies; Ray's default setup commands would install more.
cluster_synced_files: []
setup_commands: []
head_setup_commands: []
worker_setup_commands: []
head_start_ray_commands:
  - ray stop
  - ray start --head --port=6379 --num-cpus=0 --autoscaling-config=~/ray_bootstrap_config.yaml --disable-usage-stats
worker_start_ray_commands:
  - ray stop
  - ray start --address=$RAY_HEAD_IP:6379
