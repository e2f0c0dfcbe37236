# Generated from berth.api.kinds by `make crds`. Do not edit.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: podgroups.berth.dev
spec:
  group: berth.dev
  scope: Namespaced
  names:
    kind: PodGroup
    listKind: PodGroupList
    plural: podgroups
    singular: podgroup
    shortNames:
    - bpg
    categories:
    - berth
  versions:
  - name: v1alpha1
    served: true
    storage: true
    subresources:
      status: {}
    additionalPrinterColumns:
    - name: Phase
      type: string
      jsonPath: .status.phase
    - name: Min
      type: integer
      jsonPath: .spec.minMember
    - name: Scheduled
      type: integer
      jsonPath: .status.scheduled
    - name: Running
      type: integer
      jsonPath: .status.running
    - name: Queue
      type: string
      jsonPath: .spec.queue
    - name: Position
      type: integer
      jsonPath: .status.queuePosition
      priority: 1
    - name: Start
      type: string
      jsonPath: .status.estimatedStart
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
        description: A gang. The pods that name it in berth.dev/pod-group start together or not at all.
        type: object
        properties:
          apiVersion:
            description: berth.dev/v1alpha1.
            type: string
          kind:
            description: PodGroup.
            type: string
          metadata:
            type: object
          spec:
            description: What the gang needs in order to start.
            type: object
            properties:
              minMember:
                description: How many pods must start together. By default the sum of the roles' minimums. Pods
                  beyond it are placed later and evicted first.
                type: integer
                maximum: 2147483647
                minimum: 1
              roles:
                description: Roles with a minimum of their own, such as ps and worker.
                type: array
                items:
                  type: object
                  properties:
                    name:
                      description: The value of berth.dev/role on the role's pods.
                      type: string
                      maxLength: 63
                      pattern: ^[A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?$
                    minMember:
                      description: How many pods of this role must start together with the rest.
                      type: integer
                      maximum: 2147483647
                      minimum: 0
                    resources:
                      description: 'What one pod asks, such as {cpu: 4, nvidia.com/gpu: 1}. With it, room is held
                        for the role''s pods from the gang''s first pod on, and they bind as they are created.'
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
                    nodeSelector:
                      description: The nodes on which that room is held, until a pod of the role exists.
                      type: object
                      additionalProperties:
                        type: string
                        maxLength: 63
                        pattern: ^([A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?)?$
                      maxProperties: 64
                      x-kubernetes-validations:
                      - message: keys must be label keys such as example.com/rack
                        rule: self.all(key, size(key) <= 317 && key.matches('^([a-z0-9]([-a-z0-9]*[a-z0-9])?([.][a-z0-9]([-a-z0-9]*[a-z0-9])?)*/)?[A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?$'))
                    tolerations:
                      description: The taints under which that room may be held. By default the first pod's tolerations.
                      type: array
                      items:
                        type: object
                        properties:
                          key:
                            description: The taint's key. Without one, any taint.
                            type: string
                            maxLength: 317
                            pattern: ^([a-z0-9]([-a-z0-9]*[a-z0-9])?([.][a-z0-9]([-a-z0-9]*[a-z0-9])?)*/)?[A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?$
                          operator:
                            description: Equal by default.
                            type: string
                            enum:
                            - Equal
                            - Exists
                          value:
                            description: The taint's value, for Equal.
                            type: string
                            maxLength: 63
                            pattern: ^([A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?)?$
                          effect:
                            description: The taint's effect. Without one, any effect.
                            type: string
                            enum:
                            - NoSchedule
                            - PreferNoSchedule
                            - NoExecute
                      maxItems: 16
                  required:
                  - name
                  - minMember
                  x-kubernetes-validations:
                  - fieldPath: .resources
                    message: is required with nodeSelector or tolerations
                    rule: has(self.resources) || !(has(self.nodeSelector) || has(self.tolerations))
                maxItems: 32
              queue:
                description: The JobQueue in which it waits.
                type: string
                maxLength: 63
                pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?([.][a-z0-9]([-a-z0-9]*[a-z0-9])?)*$
              priorityClassName:
                description: Sets its place in the queue. Preemption goes by its pods' own priority.
                type: string
                maxLength: 253
                pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?([.][a-z0-9]([-a-z0-9]*[a-z0-9])?)*$
              expectedRuntime:
                description: How long it should run, such as 2h. Enables backfill and start estimates.
                type: string
                maxLength: 32
                x-kubernetes-validations:
                - message: must be a duration above zero, such as 45m, 2h or 1h30m
                  rule: self.matches('^([0-9]{1,9}([.][0-9]{1,9})?[dhms])+$') && self.matches('[1-9]')
              scheduleTimeoutSeconds:
                description: How long it may stay below its minimum, starting or running, before it is rolled back.
                type: integer
                default: 600
                maximum: 2147483647
                minimum: 1
              topology:
                description: How close its members must be.
                type: object
                properties:
                  required:
                    description: Node labels of which all members must share one value.
                    type: array
                    items:
                      type: string
                      maxLength: 317
                      pattern: ^([a-z0-9]([-a-z0-9]*[a-z0-9])?([.][a-z0-9]([-a-z0-9]*[a-z0-9])?)*/)?[A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?$
                    maxItems: 8
                  preferred:
                    description: Node labels over whose values members spread least.
                    type: array
                    items:
                      type: string
                      maxLength: 317
                      pattern: ^([a-z0-9]([-a-z0-9]*[a-z0-9])?([.][a-z0-9]([-a-z0-9]*[a-z0-9])?)*/)?[A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?$
                    maxItems: 8
              startWith:
                description: PodGroups of this namespace with which it starts together or not at all.
                type: array
                items:
                  type: string
                  maxLength: 63
                  pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?([.][a-z0-9]([-a-z0-9]*[a-z0-9])?)*$
                maxItems: 32
              onMemberLoss:
                description: Replace, the default, keeps a lost member's seat for its replacement. RestartAll also
                  restarts the other members, in their own room.
                type: string
                enum:
                - Replace
                - RestartAll
              sameGPUModel:
                description: Require one GPU model for all members of each role. It is preferred in any case.
                type: boolean
            x-kubernetes-validations:
            - fieldPath: .roles
              message: names must be unique
              rule: '!has(self.roles) || self.roles.all(a, self.roles.exists_one(b, a.name == b.name))'
            - fieldPath: .minMember
              message: is required unless a role has a minMember above 0
              rule: has(self.minMember) || (has(self.roles) && self.roles.map(role, role.minMember).sum() > 0)
            - fieldPath: .minMember
              message: must be at least the sum of the roles' minMember
              rule: '!has(self.minMember) || !has(self.roles) || self.minMember >= self.roles.map(role, role.minMember).sum()'
          status:
            description: How far the gang has come.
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
              phase:
                description: Where the gang stands, in one word.
                type: string
                enum:
                - Queued
                - Pending
                - Scheduled
                - Running
                - Succeeded
                - Failed
              scheduled:
                description: Members that are bound to a node.
                type: integer
              running:
                description: Members that are running.
                type: integer
              succeeded:
                description: Members that have succeeded.
                type: integer
              failed:
                description: Members that have failed.
                type: integer
              queuePosition:
                description: Its place in its queue, from 1.
                type: integer
              estimatedStart:
                description: When it should start. Absent where that can't be known.
                type: string
                format: date-time
              estimateIsPrediction:
                description: Whether the estimate rests on run times that a queue has learnt.
                type: boolean
              size:
                description: Once released by a queue with learnRuntimes, the size that it is learnt under.
                type: string
              admittedAt:
                description: When it was last let in to start.
                type: string
                format: date-time
              stopsAt:
                description: When its queue's maxRuntime stops it.
                type: string
                format: date-time
              reservation:
                description: Room that is held for members that have not arrived yet.
                type: array
                items:
                  type: object
                  properties:
                    node:
                      description: The node that has the room.
                      type: string
                    role:
                      description: The role that it is held for, if there are roles.
                      type: string
                    count:
                      description: How many pods it is held for.
                      type: integer
                      minimum: 1
                    allocation:
                      description: The cards and cores held for one pod, as in berth.dev/allocation.
                      type: string
                    gpus:
                      description: The whole GPUs that one pod asks.
                      type: integer
                    requests:
                      description: What one pod asks, CPU in thousandths, where no job has its template.
                      type: object
                      additionalProperties:
                        type: integer
                  required:
                  - node
                  - count
              releasedSize:
                description: The most pods of each role that its release covers. More are new work.
                type: object
                additionalProperties:
                  type: integer
              history:
                description: Its last releases, restarts and requeues, oldest first.
                type: array
                items:
                  type: object
                  properties:
                    time:
                      description: When it was decided.
                      type: string
                      format: date-time
                    event:
                      description: What happened to the gang.
                      type: string
                      enum:
                      - Released
                      - Restarted
                      - Requeued
                    cause:
                      description: Why, as one word such as Preempted or MemberLost.
                      type: string
                    message:
                      description: Why, in words.
                      type: string
                  required:
                  - time
                  - event
                  - cause
                  - message
                maxItems: 32
              dependenciesMet:
                description: The jobs in its job's berth.dev/after that have succeeded, as Kind/name.
                type: array
                items:
                  type: string
              attempts:
                description: How many times it has been rolled back or queued again.
                type: integer
              notBefore:
                description: When its back-off ends.
                type: string
                format: date-time
              losses:
                description: How many members a queued job has lost.
                type: integer
              lastLossAt:
                description: When the last of them ended. Its controller's back-off counts from then.
                type: string
                format: date-time
              evictions:
                description: The last evictions of its members, oldest first.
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
        required:
        - spec
        x-kubernetes-validations:
        - rule: size(self.metadata.name) <= 63
          message: 'metadata.name must have at most 63 characters: it goes into berth.dev/pod-group'
