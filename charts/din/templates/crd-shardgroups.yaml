# Generated from runtime/din/spec by `make generate`. Do not edit.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: shardgroups.din.dev
  annotations:
    helm.sh/resource-policy: keep
spec:
  group: din.dev
  scope: Namespaced
  names:
    kind: ShardGroup
    singular: shardgroup
    plural: shardgroups
  versions:
  - name: v1alpha1
    served: true
    storage: true
    subresources:
      status: {}
      scale:
        specReplicasPath: .spec.replicas
        statusReplicasPath: .status.replicas
        labelSelectorPath: .status.selector
    additionalPrinterColumns:
    - name: Network
      type: string
      jsonPath: .spec.network
    - name: First
      type: integer
      jsonPath: .spec.layerStart
    - name: Last
      type: integer
      jsonPath: .spec.layerEnd
    - name: Ranks
      type: integer
      jsonPath: .spec.tensorParallel
    - name: Memory
      type: string
      jsonPath: .spec.memory
    - name: Role
      type: string
      jsonPath: .spec.role
    - name: Replicas
      type: integer
      jsonPath: .spec.replicas
    - name: Ready
      type: string
      jsonPath: .status.conditions[?(@.type=="Ready")].status
    - name: Reason
      type: string
      jsonPath: .status.conditions[?(@.type=="Ready")].reason
    - name: Age
      type: date
      jsonPath: .metadata.creationTimestamp
    - name: Message
      type: string
      jsonPath: .status.conditions[?(@.type=="Ready")].message
      priority: 1
    schema:
      openAPIV3Schema:
        description: 'One stage of an InferenceNetwork: a range of layers, and the executor pods that hold it.'
        properties:
          apiVersion:
            type: string
          kind:
            type: string
          metadata:
            type: object
          spec:
            properties:
              tensorParallel:
                maximum: 64
                minimum: 1
                type: integer
                description: Ranks in a stage, which each hold a share of every layer. By default the planner chooses
                  among a node's GPUs, and a stage on CPUs, like a ShardGroup written by hand, has one.
              ranksPerPod:
                maximum: 64
                minimum: 1
                type: integer
                description: How many of a stage's ranks share a pod. By default the planner chooses, and in a ShardGroup
                  written by hand all do.
              memory:
                maxLength: 20
                pattern: ^([0-9]+(?:\.[0-9]+)?)(k|M|G|T|Ki|Mi|Gi|Ti)?$
                type: string
                x-kubernetes-validations:
                - message: write it like 512Mi or 4Gi
                  rule: self.matches(r'^([0-9]+(?:\.[0-9]+)?)(k|M|G|T|Ki|Mi|Gi|Ti)?$')
                description: What each rank may use for weights, cache and its own running, such as `8Gi`. With
                  CUDA it is GPU memory. By default it is worked out from the model.
              cpu:
                maximum: 1024
                minimum: 1
                type: integer
                description: 'Whole cores for each rank: its CPU request and its thread count. By default it requests
                  a quarter of a core and uses whichever are idle.'
              image:
                maxLength: 1024
                pattern: ^\S+$
                type: string
                description: The runtime's image. A change rolls out. By default a new pod gets the chart's, or
                  in a ShardGroup written by hand its network's. Any other repository than the chart's must be allowed
                  there.
              nodeSelector:
                additionalProperties:
                  type: string
                description: Labels that an executor's node must have.
                type: object
              tolerations:
                description: Taints that the pods accept. With CUDA, `nvidia.com/gpu` is accepted without being
                  listed.
                items:
                  properties:
                    key:
                      type: string
                      description: 'The taint''s key. Left out, with `operator: Exists`, it matches all, which the
                        chart must allow.'
                    operator:
                      default: Equal
                      description: Whether the taint must have `value`, or may have any.
                      enum:
                      - Equal
                      - Exists
                      type: string
                    value:
                      type: string
                      description: The taint's value.
                    effect:
                      enum:
                      - NoSchedule
                      - PreferNoSchedule
                      - NoExecute
                      type: string
                      description: The taint's effect. By default any.
                    tolerationSeconds:
                      type: integer
                      description: How long a pod stays after a `NoExecute` taint appears. By default for ever.
                  type: object
                type: array
              env:
                additionalProperties:
                  type: string
                description: Environment variables of the executors, such as NCCL's settings. They override the
                  chart's, which says what names are allowed.
                type: object
              extendedResources:
                additionalProperties:
                  minimum: 1
                  type: integer
                description: 'Devices that each executor pod requests, such as `rdma/hca: 1`.'
                maxProperties: 16
                type: object
              weightCache:
                properties:
                  persistentVolumeClaim:
                    properties:
                      claimName:
                        description: A PersistentVolumeClaim in the network's namespace, which several nodes can
                          mount at once.
                        maxLength: 253
                        pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$
                        type: string
                    required:
                    - claimName
                    type: object
                    description: The claim that executors write to. Networks may share it. By default the chart
                      allows those with `weights` in their name.
                required:
                - persistentVolumeClaim
                type: object
                description: Where downloaded weights are kept. By default in the pod, so that a new pod downloads
                  them again.
              network:
                description: The InferenceNetwork, in the same namespace, whose model and scheduler the executors
                  use.
                maxLength: 48
                pattern: ^[a-z]([-a-z0-9]*[a-z0-9])?$
                type: string
              layerStart:
                description: The first layer, counted from 0.
                minimum: 0
                type: integer
              layerEnd:
                description: The last layer, inclusive.
                minimum: 0
                type: integer
              replicas:
                default: 1
                description: Copies of the layers. Each is one pod, or several if its ranks span pods.
                maximum: 999
                minimum: 0
                type: integer
              device:
                enum:
                - auto
                - cpu
                - cuda
                type: string
                default: auto
                description: What they compute on. `auto` is the network's device, or the CPU if the network has
                  no single one.
              role:
                enum:
                - decode
                - prefill
                type: string
                default: decode
                description: With `prefill` they compute long prompts, and hand the KV to the network's other executors.
              preferredNodes:
                description: Where new executors go if there is room, one for each pod, replica by replica.
                items:
                  maxLength: 253
                  pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$
                  type: string
                type: array
              sites:
                description: The network's sites at which its replicas run, in turn; `""` is the nodes outside them.
                  By default the site whose labels `nodeSelector` has, or else the scheduler's.
                items:
                  maxLength: 63
                  pattern: ^([a-z0-9]([-a-z0-9]*[a-z0-9])?)?$
                  type: string
                maxItems: 999
                type: array
            required:
            - network
            - layerStart
            - layerEnd
            type: object
            x-kubernetes-validations:
            - message: ranksPerPod needs a tensorParallel that it divides
              rule: '!has(self.ranksPerPod) || (has(self.tensorParallel) && self.tensorParallel % self.ranksPerPod
                == 0)'
            - message: extendedResources takes names such as rdma/hca; cpu, memory and GPUs have their own fields
              rule: '!has(self.extendedResources) || self.extendedResources.all(name, name.contains(''/'') && name
                != ''nvidia.com/gpu'')'
            - message: layerEnd must not be less than layerStart
              rule: self.layerStart <= self.layerEnd
            - message: network cannot be changed; make a new ShardGroup
              rule: self.network == oldSelf.network
          status:
            properties:
              observedGeneration:
                type: integer
                description: The generation of the spec that the operator last acted on.
              conditions:
                description: The state of the resource.
                items:
                  properties:
                    type:
                      description: '`Ready`, or on a network also `Serving`.'
                      type: string
                    status:
                      description: Whether the condition holds.
                      enum:
                      - 'True'
                      - 'False'
                      type: string
                    reason:
                      description: The cause, as one word for programs.
                      type: string
                    message:
                      description: The cause and what to do about it, for people.
                      type: string
                    observedGeneration:
                      description: The generation of the spec that this is about.
                      type: integer
                    lastTransitionTime:
                      description: When `status` last changed.
                      format: date-time
                      type: string
                  required:
                  - type
                  - status
                  - reason
                  - message
                  - observedGeneration
                  - lastTransitionTime
                  type: object
                type: array
                x-kubernetes-list-map-keys:
                - type
                x-kubernetes-list-type: map
              replicas:
                default: 0
                description: Copies that have their pods.
                type: integer
              readyReplicas:
                default: 0
                description: Copies that are loaded and attached to the scheduler.
                type: integer
              selector:
                type: string
                description: A label selector that matches one executor pod of each copy, for the scale subresource.
              endpoints:
                description: The replicas that have an address.
                items:
                  properties:
                    pod:
                      description: The replica's pod, or of several the one with rank 0.
                      type: string
                    node:
                      description: The node that it runs on.
                      type: string
                    address:
                      description: Its gRPC address.
                      type: string
                    ready:
                      description: Whether all its ranks are loaded, and it is attached to the scheduler.
                      type: boolean
                  required:
                  - pod
                  - node
                  - address
                  - ready
                  type: object
                type: array
            type: object
        required:
        - spec
        type: object
        x-kubernetes-validations:
        - message: 'the name labels its pods: keep it to 63 characters'
          rule: size(self.metadata.name) <= 63
