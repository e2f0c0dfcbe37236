# Generated from berth.api.kinds by `make crds`. Do not edit.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: elasticquotas.berth.dev
spec:
  group: berth.dev
  scope: Cluster
  names:
    kind: ElasticQuota
    listKind: ElasticQuotaList
    plural: elasticquotas
    singular: elasticquota
    shortNames:
    - beq
    categories:
    - berth
  versions:
  - name: v1alpha1
    served: true
    storage: true
    subresources:
      status: {}
    additionalPrinterColumns:
    - name: Parent
      type: string
      jsonPath: .spec.parent
    - name: Min-GPU
      type: string
      jsonPath: .spec.min.nvidia\.com/gpu
    - name: Max-GPU
      type: string
      jsonPath: .spec.max.nvidia\.com/gpu
    - name: Used-GPU
      type: string
      jsonPath: .status.used.nvidia\.com/gpu
    - name: Borrowed-GPU
      type: string
      jsonPath: .status.borrowed.nvidia\.com/gpu
      priority: 1
    - name: Weight
      type: integer
      jsonPath: .spec.weight
      priority: 1
    - name: Ready
      type: string
      jsonPath: .status.conditions[?(@.type=="Ready")].status
    - name: Message
      type: string
      jsonPath: .status.conditions[?(@.type=="Ready")].message
      priority: 1
    - name: Age
      type: date
      jsonPath: .metadata.creationTimestamp
    schema:
      openAPIV3Schema:
        description: A team's guarantee and limit. Quotas form a tree, and lend what they don't use.
        type: object
        properties:
          apiVersion:
            description: berth.dev/v1alpha1.
            type: string
          kind:
            description: ElasticQuota.
            type: string
          metadata:
            type: object
          spec:
            description: What is guaranteed and what is allowed.
            type: object
            properties:
              parent:
                description: The quota above this one. Roots have none, and share the cluster.
                type: string
                maxLength: 253
                pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?([.][a-z0-9]([-a-z0-9]*[a-z0-9])?)*$
              namespaces:
                description: Whose pods are charged to it. Only leaves have any, and a namespace is in at most one.
                type: array
                items:
                  type: string
                  maxLength: 63
                  pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?$
                maxItems: 4096
              min:
                description: Guaranteed, and lent while idle; 0 where missing. A share counts as its fraction of
                  a card, so GPUs may be fractional, as in "0.5". berth.dev/gpu.H100 counts one model.
                type: object
                additionalProperties:
                  maxLength: 32
                  minimum: 0
                  pattern: ^[+]?([0-9]+([.][0-9]*)?|[.][0-9]+)([eE][-+]?[0-9]{1,2}|[KMGTPE]i|[numkMGTPE])?$
                  x-kubernetes-int-or-string: true
                maxProperties: 64
                x-kubernetes-validations:
                - message: keys must be resource names such as cpu or nvidia.com/gpu
                  rule: self.all(key, size(key) <= 317 && key.matches('^([a-z0-9]([-a-z0-9]*[a-z0-9])?([.][a-z0-9]([-a-z0-9]*[a-z0-9])?)*/)?[A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?$'))
              max:
                description: Never exceeded, borrowing included; unlimited where missing.
                type: object
                additionalProperties:
                  maxLength: 32
                  minimum: 0
                  pattern: ^[+]?([0-9]+([.][0-9]*)?|[.][0-9]+)([eE][-+]?[0-9]{1,2}|[KMGTPE]i|[numkMGTPE])?$
                  x-kubernetes-int-or-string: true
                maxProperties: 64
                x-kubernetes-validations:
                - message: keys must be resource names such as cpu or nvidia.com/gpu
                  rule: self.all(key, size(key) <= 317 && key.matches('^([a-z0-9]([-a-z0-9]*[a-z0-9])?([.][a-z0-9]([-a-z0-9]*[a-z0-9])?)*/)?[A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?$'))
              lendingLimit:
                description: The most of its min that is lent; all of it where missing. The rest stays free.
                type: object
                additionalProperties:
                  maxLength: 32
                  minimum: 0
                  pattern: ^[+]?([0-9]+([.][0-9]*)?|[.][0-9]+)([eE][-+]?[0-9]{1,2}|[KMGTPE]i|[numkMGTPE])?$
                  x-kubernetes-int-or-string: true
                maxProperties: 64
                x-kubernetes-validations:
                - message: keys must be resource names such as cpu or nvidia.com/gpu
                  rule: self.all(key, size(key) <= 317 && key.matches('^([a-z0-9]([-a-z0-9]*[a-z0-9])?([.][a-z0-9]([-a-z0-9]*[a-z0-9])?)*/)?[A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?$'))
              weight:
                description: Its part of what is lent, relative to its siblings.
                type: integer
                default: 1
                maximum: 2147483647
                minimum: 1
              minRuntimeSeconds:
                description: Its borrowing pods are not reclaimed younger than this.
                type: integer
                default: 0
                maximum: 2147483647
                minimum: 0
              idleAfter:
                description: Its pods whose cards have been idle this long, such as 2h, are warned and may then
                  be evicted for waiting work. On a parent it covers all below. Never where missing.
                type: string
                maxLength: 32
                x-kubernetes-validations:
                - message: must be a duration above zero, such as 45m, 2h or 1h30m
                  rule: self.matches('^([0-9]{1,9}([.][0-9]{1,9})?[dhms])+$') && self.matches('[1-9]')
            default: {}
          status:
            description: What its pods, and those of the quotas below it, use and wait for.
            type: object
            properties:
              observedGeneration:
                description: The metadata.generation that this status describes.
                type: integer
                minimum: 0
              conditions:
                description: Standard conditions. Ready says that the spec is valid and in force.
                type: array
                items:
                  type: object
                  properties:
                    type:
                      description: What the condition is about, such as Ready.
                      type: string
                      maxLength: 316
                    status:
                      description: Whether the condition holds.
                      type: string
                      enum:
                      - 'True'
                      - 'False'
                      - Unknown
                    reason:
                      description: The cause, as one CamelCase word.
                      type: string
                      maxLength: 1024
                      minLength: 1
                    message:
                      description: The cause, in plain words.
                      type: string
                      maxLength: 32768
                    lastTransitionTime:
                      description: When status last changed.
                      type: string
                      format: date-time
                    observedGeneration:
                      description: The metadata.generation that the condition was set from.
                      type: integer
                      minimum: 0
                  required:
                  - type
                  - status
                  - reason
                  - message
                  - lastTransitionTime
                x-kubernetes-list-map-keys:
                - type
                x-kubernetes-list-type: map
              used:
                description: What bound pods hold.
                type: object
                additionalProperties:
                  x-kubernetes-int-or-string: true
              held:
                description: Room that is held for pods to come. It counts against min and max too.
                type: object
                additionalProperties:
                  x-kubernetes-int-or-string: true
              borrowed:
                description: The part of used that is above min.
                type: object
                additionalProperties:
                  x-kubernetes-int-or-string: true
              pending:
                description: What waiting pods ask, and queued jobs that have no pods yet.
                type: object
                additionalProperties:
                  x-kubernetes-int-or-string: true
              pastBorrowing:
                description: What it has borrowed lately. fairShare.lending goes by it.
                type: object
                properties:
                  time:
                    description: When its borrowing last changed.
                    type: string
                    format: date-time
                  hours:
                    description: What it had borrowed by then, faded, in resource-hours.
                    type: object
                    additionalProperties:
                      x-kubernetes-int-or-string: true
                  since:
                    description: What it has been borrowing since then.
                    type: object
                    additionalProperties:
                      x-kubernetes-int-or-string: true
                  halfLifeSeconds:
                    description: After this long, past borrowing counts half.
                    type: integer
                    maximum: 2147483647
                    minimum: 1
                required:
                - time
                - halfLifeSeconds
              evictions:
                description: The last evictions of its pods, oldest first.
                type: array
                items:
                  type: object
                  properties:
                    time:
                      description: When the eviction was decided.
                      type: string
                      format: date-time
                    namespace:
                      description: The victim's namespace.
                      type: string
                    pod:
                      description: The evicted pod. Absent when a whole gang is evicted.
                      type: string
                    uid:
                      description: That pod's uid, which tells it from a replacement.
                      type: string
                    group:
                      description: The victim's PodGroup, if it has one.
                      type: string
                    members:
                      description: Of a whole gang, the first pods by name.
                      type: array
                      items:
                        type: string
                      maxItems: 32
                    cause:
                      description: Why it was evicted.
                      type: string
                    for:
                      description: The pod or gang that gets the room, as namespace/name. A PodGroup's status names
                        only one of its own namespace.
                      type: string
                    forQuota:
                      description: The ElasticQuota that reclaims the room, if any. Only in a quota's status.
                      type: string
                    done:
                      description: Whether it is over. One that is not is carried through after a restart.
                      type: boolean
                  required:
                  - time
                  - namespace
                  - cause
                maxItems: 32
              idlePods:
                description: Its pods that were warned as idle, or evicted and not yet replaced.
                type: array
                items:
                  description: A pod that was warned under idleAfter.
                  type: object
                  properties:
                    namespace:
                      description: The pod's namespace.
                      type: string
                    pod:
                      description: Its name.
                      type: string
                    uid:
                      description: Its uid.
                      type: string
                    since:
                      description: Since when its cards have been idle.
                      type: string
                      format: date-time
                    warned:
                      description: When the API server took the warning Event.
                      type: string
                      format: date-time
                    workload:
                      description: 'Once it is evicted: its PodGroup, else its controller''s uid, else itself.'
                      type: string
                    replacedUntil:
                      description: Pods of that workload that are created by then replace it. While one of them
                        waits, or its job is queued, the workload evicts nothing.
                      type: string
                      format: date-time
                  required:
                  - namespace
                  - pod
                  - uid
                  - since
                  - warned
        x-kubernetes-validations:
        - rule: '!has(self.spec.parent) || self.spec.parent != self.metadata.name'
          message: must not be the quota itself
          fieldPath: .spec.parent
