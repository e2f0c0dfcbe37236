"""Names of the resources, labels and annotations that Berth reads and writes."""

from typing import Final

GROUP: Final = "berth.dev"
VERSION: Final = "v1alpha1"
API_VERSION: Final = f"{GROUP}/{VERSION}"
SCHEDULER: Final = "berth"

# Resources
GPU: Final = "nvidia.com/gpu"
GPU_MEMORY: Final = "berth.dev/gpu-memory"
GPU_PERCENT: Final = "berth.dev/gpu-percent"
GPU_MEMORY_PERCENT: Final = "berth.dev/gpu-memory-percent"
# The resources that say how large a share is.
SHARE_SIZES: Final = frozenset({GPU_MEMORY, GPU_MEMORY_PERCENT, GPU_PERCENT})
GPU_SHARE: Final = "berth.dev/gpu-share"
# Always 0. The GPU Operator knows the pods that a driver upgrade must evict by a resource's prefix.
GPU_CLIENT: Final = "nvidia.com/gpu.berth-share"
# How much of GPU_SHARE a node has for each card.
SLOTS_PER_CARD: Final = 100
GPU_MODEL_PREFIX: Final = "berth.dev/gpu."

# Dynamic Resource Allocation
NVIDIA_DRIVER: Final = "gpu.nvidia.com"
MIG_CLASS: Final = "mig.nvidia.com"
COMPUTE_DOMAIN_CHANNELS: Final = "compute-domain-*channel.nvidia.com"
CLIQUE: Final = "nvidia.com/gpu.clique"
CLASS_RESOURCE_SUFFIX: Final = ".deviceclass.resource.k8s.io/devices"

# On pods and jobs
GPU_COUNT: Final = "berth.dev/gpu-count"
GPU_CLAIM: Final = "berth.dev/gpu-claim"
GPU_MODELS: Final = "berth.dev/gpu-models"
GPU_POLICY: Final = "berth.dev/gpu-policy"
CPU_POLICY: Final = "berth.dev/cpu-policy"
NUMA_POLICY: Final = "berth.dev/numa-policy"
POD_GROUP: Final = "berth.dev/pod-group"
ROLE: Final = "berth.dev/role"
QUEUE: Final = "berth.dev/queue"
JOB: Final = "berth.dev/job"
AFTER: Final = "berth.dev/after"
HOLD: Final = "berth.dev/hold"
RELEASED: Final = "berth.dev/released"
MIN_MEMBER: Final = "berth.dev/min-member"
TOPOLOGY_REQUIRED: Final = "berth.dev/topology-required"
TOPOLOGY_PREFERRED: Final = "berth.dev/topology-preferred"
EXPECTED_RUNTIME: Final = "berth.dev/expected-runtime"
ON_MEMBER_LOSS: Final = "berth.dev/on-member-loss"
SAME_GPU_MODEL: Final = "berth.dev/same-gpu-model"
GIVE_UP_ON_LOST_NODE: Final = "berth.dev/give-up-on-lost-node"
UNCOUNTED: Final = "berth.dev/uncounted"
PREEMPTIBLE: Final = "berth.dev/preemptible"
MOVABLE: Final = "berth.dev/movable"
ALLOCATION: Final = "berth.dev/allocation"
# Only in memory, on a pod that has ACK's burst-resource.
BURST: Final = "berth.dev/burst-resource"

# On a PodGroup that stands in for another scheduler's gang
DECLARED_BY: Final = "berth.dev/declared-by"
DECLARED_SPEC: Final = "berth.dev/declared-spec"

# On the Event of an eviction
CAUSE: Final = "berth.dev/cause"

# On a pod that asks an autoscaler for a node
SCALE_UP: Final = "berth.dev/scale-up"

# The reason of the Event on a pod whose card has failed or is disabled
OUT_OF_SERVICE: Final = "GPUOutOfService"
# The reason of the warning to a pod whose cards are idle
GPU_IDLE: Final = "GPUIdle"

# On the Lease
SCHEDULER_NAMES: Final = "berth.dev/scheduler-names"
SETTINGS: Final = "berth.dev/settings"
MOVES: Final = "berth.dev/moves"

# On nodes
INVENTORY: Final = "berth.dev/inventory"
GPU_MODEL: Final = "berth.dev/gpu-model"
GPU_CARDS: Final = "berth.dev/gpu-cards"
FPGA_MODEL: Final = "berth.dev/fpga-model"
GPU_ISOLATION: Final = "berth.dev/gpu-isolation"
DISABLED_GPUS: Final = "berth.dev/disabled-gpus"
MAINTENANCE: Final = "berth.dev/maintenance"
GPUS_EXPECTED: Final = "berth.dev/gpus-expected"
MPS: Final = "berth.dev/mps"
VACATE: Final = "berth.dev/vacate"
KEPT_BY: Final = "berth.dev/kept-by"
TAKEN: Final = "berth.dev/taken"
TIER: Final = "berth.dev/tier"
HOSTNAME: Final = "kubernetes.io/hostname"


def class_resource(device_class: str) -> str:
    """The name under which quotas count a DeviceClass's devices, as ResourceQuota does."""
    return device_class + CLASS_RESOURCE_SUFFIX
