# Generated from runtime/din/spec by `make generate`. Do not edit.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: inferencenetworks.din.dev
  annotations:
    helm.sh/resource-policy: keep
spec:
  group: din.dev
  scope: Namespaced
  names:
    kind: InferenceNetwork
    singular: inferencenetwork
    plural: inferencenetworks
    shortNames:
    - din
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
    - name: Model
      type: string
      jsonPath: .spec.model['id','path']
    - name: Device
      type: string
      jsonPath: .status.device
    - name: Stages
      type: integer
      jsonPath: .status.stages
    - name: Replicas
      type: integer
      jsonPath: .status.replicas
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
        description: One language model, split into stages and served through an OpenAI-compatible API.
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
              health:
                properties:
                  profile:
                    default: default
                    description: The defaults of the other fields.
                    enum:
                    - default
                    - fast
                    type: string
                  intervalSeconds:
                    maximum: 86400
                    minimum: 0.01
                    type: number
                    description: 'Time between checks of an executor: 5, or 1 when `fast`. An overdue step brings
                      the next forward.'
                  timeoutSeconds:
                    maximum: 86400
                    minimum: 0.01
                    type: number
                    description: 'How long a check may take: 1.5, or 0.5 when `fast`.'
                  failures:
                    maximum: 10000
                    minimum: 1
                    type: integer
                    description: 'Failed checks in a row that put an executor out: 2, or 1 when `fast`.'
                  stallSeconds:
                    maximum: 86400
                    minimum: 0.01
                    type: number
                    description: 'An executor that has work and finishes no layer for this long is hung: 60, or
                      20 when `fast`.'
                  stepFailures:
                    default: 3
                    description: Steps in a row that fail with an error, after which an executor exits to be replaced.
                    maximum: 10000
                    minimum: 1
                    type: integer
                type: object
                description: When an executor counts as lost.
              deadline:
                properties:
                  percentile:
                    default: 99
                    description: Which of an executor's past times, for steps of the same size, the deadline is
                      taken from.
                    maximum: 100
                    minimum: 50
                    type: number
                  factor:
                    default: 1.5
                    description: What that time is multiplied by.
                    maximum: 1000
                    minimum: 1
                    type: number
                  floorSeconds:
                    default: 1
                    description: The shortest deadline.
                    maximum: 86400
                    minimum: 0.01
                    type: number
                type: object
                description: When a step counts as overdue.
              breaker:
                properties:
                  timeouts:
                    default: 3
                    description: Missed deadlines in a row after which an executor gets no work that another replica
                      can take.
                    maximum: 10000
                    minimum: 1
                    type: integer
                  retrySeconds:
                    default: 30
                    description: How long it is then left out.
                    maximum: 86400
                    minimum: 0.01
                    type: number
                type: object
                description: When a slow replica is passed over.
              routing:
                properties:
                  policy:
                    default: weighted
                    description: 'How a request''s replica is chosen in each stage: by speed, load and cached prefix,
                      or in turn.'
                    enum:
                    - weighted
                    - roundRobin
                    type: string
                  handOverTokens:
                    default: 128
                    description: With `spec.prefill`, a prompt with fewer tokens left to compute than this skips
                      the hand-over.
                    minimum: 2
                    type: integer
                  window:
                    default: 50
                    description: An executor's speed is the median of this many of its last steps, scaled to their
                      size.
                    maximum: 10000
                    minimum: 1
                    type: integer
                  minCalls:
                    default: 5
                    description: Steps that must be measured before their times are trusted.
                    maximum: 10000
                    minimum: 1
                    type: integer
                  initialMs:
                    default: 50
                    description: The time assumed until then.
                    maximum: 1000000.0
                    minimum: 0.01
                    type: number
                  idleChannelSeconds:
                    default: 300
                    description: A channel to an executor that carries nothing for this long is closed.
                    maximum: 86400
                    minimum: 0.01
                    type: number
                type: object
                description: How requests are shared among replicas.
              recovery:
                properties:
                  waitSeconds:
                    default: 120
                    description: How long requests wait for missing layers before they get a 503.
                    maximum: 86400
                    minimum: 0.01
                    type: number
                  takeoverSeconds:
                    default: 30
                    description: How long layers may be without an executor, even a loading one, before the others
                      take them over.
                    maximum: 86400
                    minimum: 0.01
                    type: number
                type: object
                description: What happens while layers are missing.
              transport:
                enum:
                - grpc
                - collective
                type: string
                default: grpc
                description: What carries activations between stages. `collective` is torch.distributed, for NVLink
                  and RDMA.
              speculation:
                enum:
                - none
                - ngram
                type: string
                default: none
                description: '`ngram` guesses tokens from the context, and checks several in one trip. The output
                  is the same.'
              draft:
                properties:
                  model:
                    properties:
                      id:
                        maxLength: 200
                        pattern: ^[A-Za-z0-9_][A-Za-z0-9_.-]*(/[A-Za-z0-9_][A-Za-z0-9_.-]*)?$
                        type: string
                        description: A model on the Hugging Face Hub, such as `HuggingFaceTB/SmolLM2-360M-Instruct`.
                      revision:
                        maxLength: 1024
                        pattern: ^[^/.\x00-\x20][^/\x00-\x20]*(/[^/.\x00-\x20][^/\x00-\x20]*)*$
                        type: string
                        description: A branch, tag or commit of `id`. By default the main branch, as it is when
                          the scheduler starts.
                      tokenSecret:
                        properties:
                          name:
                            description: A Secret in the network's namespace.
                            maxLength: 253
                            pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$
                            type: string
                          key:
                            default: token
                            description: Which of its entries to read.
                            maxLength: 1024
                            minLength: 1
                            type: string
                        required:
                        - name
                        type: object
                        description: The Hub token for a gated or private `id`.
                      path:
                        maxLength: 1024
                        minLength: 1
                        type: string
                        description: 'The folder that holds a safetensors checkpoint, as the pods see it: there,
                          within `/models`, `/model`, `/mnt` or `/data`.'
                      volume:
                        properties:
                          persistentVolumeClaim:
                            properties:
                              claimName:
                                description: A PersistentVolumeClaim in the network's namespace, which several nodes
                                  can mount at once.
                                maxLength: 253
                                pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$
                                type: string
                            required:
                            - claimName
                            type: object
                            description: The claim that holds the checkpoint.
                          subPath:
                            maxLength: 1024
                            minLength: 1
                            type: string
                            description: The checkpoint's folder within the volume. By default its root.
                        required:
                        - persistentVolumeClaim
                        type: object
                        description: What is mounted, read-only, at `path`.
                    type: object
                    x-kubernetes-validations:
                    - message: give exactly one of id and path
                      rule: has(self.id) != has(self.path)
                    - message: revision and tokenSecret go with id, not with path
                      rule: has(self.id) || !(has(self.revision) || has(self.tokenSecret))
                    - message: 'path and volume go together: the volume is mounted at path'
                      rule: has(self.path) == has(self.volume)
                    - message: path must be an absolute folder, such as /models/chat
                      rule: '!has(self.path) || self.path.matches(''^(/[^/:]+)+/?$'')'
                    description: A small model with the same vocabulary. It runs beside the scheduler, on the CPU.
                  quantization:
                    enum:
                    - none
                    - int8
                    type: string
                    default: int8
                    description: What its weights are rounded to. That changes no answer.
                  cpu:
                    maximum: 1024
                    minimum: 1
                    type: integer
                    description: 'Whole cores for it: a CPU request and its thread count. By default it has one
                      thread, and requests nothing.'
                  memory:
                    maxLength: 20
                    pattern: ^([0-9]+(?:\.[0-9]+)?)(k|M|G|T|Ki|Mi|Gi|Ti)?$
                    type: string
                    x-kubernetes-validations:
                    - message: write it like 512Mi or 4Gi
                      rule: self.matches(r'^([0-9]+(?:\.[0-9]+)?)(k|M|G|T|Ki|Mi|Gi|Ti)?$')
                    description: What it may use for weights, cache, learning and its own running. By default `2Gi`
                      in a cluster, or `3Gi` if it learns, and elsewhere what it needs.
                required:
                - model
                type: object
                description: A small model that guesses tokens, of which several are checked in one trip. The output
                  is the same.
              prefixCacheTokens:
                minimum: 0
                type: integer
                description: How much KV an executor keeps for later prompts that start alike; 0 for none. By default
                  all that fits on a GPU, and on a CPU 32,768 tokens or one context.
              queueLength:
                default: 1024
                description: How many requests one API key may have waiting, before it gets a 429. A long prompt
                  counts as several, and the bound tightens as other keys wait too.
                maximum: 100000
                minimum: 1
                type: integer
              state:
                properties:
                  size:
                    default: 256Mi
                    description: The most that the store of KV blocks holds. With `"0"` executors share no prefix
                      with one another.
                    maxLength: 20
                    pattern: ^([0-9]+(?:\.[0-9]+)?)(k|M|G|T|Ki|Mi|Gi|Ti)?$
                    type: string
                    x-kubernetes-validations:
                    - message: write it like 512Mi or 4Gi
                      rule: self.matches(r'^([0-9]+(?:\.[0-9]+)?)(k|M|G|T|Ki|Mi|Gi|Ti)?$')
                  valkey:
                    properties:
                      address:
                        maxLength: 300
                        pattern: ^[^\s/@]+:[0-9]{1,5}$
                        type: string
                        description: '`HOST:PORT` of a server of your own. By default the operator starts one.'
                      tls:
                        default: false
                        description: Whether that server speaks TLS. Blocks are encrypted either way.
                        type: boolean
                      passwordSecret:
                        properties:
                          name:
                            description: A Secret in the network's namespace.
                            maxLength: 253
                            pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$
                            type: string
                          key:
                            default: token
                            description: Which of its entries to read.
                            maxLength: 1024
                            minLength: 1
                            type: string
                        required:
                        - name
                        type: object
                        description: Its password. Outside a cluster that is read from DIN_VALKEY_PASSWORD.
                    type: object
                    x-kubernetes-validations:
                    - message: tls and passwordSecret go with an address
                      rule: has(self.address) || !(has(self.passwordSecret) || (has(self.tls) && self.tls))
                    description: Keeps the store in Valkey, where it outlives the scheduler. By default it is in
                      the scheduler.
                type: object
                description: The store through which executors share the KV of prefixes.
              autoscaling:
                properties:
                  minReplicas:
                    default: 1
                    description: The fewest copies of each stage. With 0 no executor runs while there are no requests.
                    maximum: 999
                    minimum: 0
                    type: integer
                  maxReplicas:
                    description: The most copies of each stage.
                    maximum: 999
                    minimum: 1
                    type: integer
                  queueSeconds:
                    default: 2
                    description: The target for how long a request waits until work on it begins.
                    maximum: 3600
                    minimum: 0.01
                    type: number
                  scaleDownSeconds:
                    default: 300
                    description: How long fewer replicas must have been enough, before any is removed.
                    maximum: 86400
                    minimum: 1
                    type: number
                  prefill:
                    properties:
                      minReplicas:
                        default: 1
                        description: The fewest copies of each stage. With 0 no executor runs while there are no
                          requests.
                        maximum: 999
                        minimum: 0
                        type: integer
                      maxReplicas:
                        description: The most copies of each stage.
                        maximum: 999
                        minimum: 1
                        type: integer
                    required:
                    - maxReplicas
                    type: object
                    x-kubernetes-validations:
                    - message: minReplicas must not be more than maxReplicas
                      rule: self.minReplicas <= self.maxReplicas
                    description: The range for `spec.prefill`, which is scaled by its own queue. By default the
                      same.
                required:
                - maxReplicas
                type: object
                x-kubernetes-validations:
                - message: minReplicas must not be more than maxReplicas
                  rule: self.minReplicas <= self.maxReplicas
                description: Follows the traffic, in place of `replicas` and `prefill.replicas`. By default they
                  hold.
              cascade:
                properties:
                  network:
                    maxLength: 48
                    pattern: ^[a-z]([-a-z0-9]*[a-z0-9])?$
                    type: string
                    description: An InferenceNetwork in the same namespace. The operator provides the key and the
                      NetworkPolicy.
                  url:
                    maxLength: 1024
                    pattern: ^https?://([A-Za-z0-9._-]+|\[[0-9A-Fa-f:.]+\])(:([1-5]?[0-9]{1,4}|6[0-4][0-9]{3}|65[0-4][0-9]{2}|655[0-2][0-9]|6553[0-5]))?(/[A-Za-z0-9._~%@:+=/-]*)?$
                    type: string
                    description: The base URL of an OpenAI-compatible API, such as `https://api.example.com/v1`.
                  model:
                    maxLength: 1024
                    minLength: 1
                    type: string
                    description: The model to ask for at `url`. By default none is named, which suits a server that
                      has only one.
                  keySecret:
                    properties:
                      name:
                        description: A Secret in the network's namespace.
                        maxLength: 253
                        pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$
                        type: string
                      key:
                        default: token
                        description: Which of its entries to read.
                        maxLength: 1024
                        minLength: 1
                        type: string
                    required:
                    - name
                    type: object
                    description: The API key for `url`, in a Secret whose annotation `din.dev/cascade-url` is that
                      URL. Outside a cluster the key is read from DIN_CASCADE_KEY.
                  threshold:
                    default: 0.6
                    description: A request is passed on if the confidence is below this. `din bench cascade` helps
                      to choose it.
                    maximum: 1
                    minimum: 0
                    type: number
                  window:
                    default: 16
                    description: How many of an answer's first tokens are held back, to judge the confidence by.
                    maximum: 256
                    minimum: 1
                    type: integer
                  timeoutSeconds:
                    default: 30
                    description: How long the larger model may take over its first token, and over each further
                      one.
                    maximum: 3600
                    minimum: 1
                    type: integer
                type: object
                x-kubernetes-validations:
                - message: give exactly one of network and url
                  rule: has(self.network) != has(self.url)
                - message: model and keySecret go with url, not with network
                  rule: has(self.url) || !(has(self.model) || has(self.keySecret))
                description: A larger model, which gets the requests that this one is unsure of. Their prompts leave
                  the network.
              learning:
                properties:
                  retentionHours:
                    default: 720
                    description: How long an example is kept. When an API key's last one has gone, its adapters
                      go too.
                    maximum: 87600
                    minimum: 1
                    type: integer
                  maxExamples:
                    default: 2000
                    description: How many examples are kept for each API key. The oldest go first, and corrections
                      last.
                    maximum: 20000
                    minimum: 100
                    type: integer
                  maxTokens:
                    default: 1024
                    description: An example with more tokens, in its prompt and answer together, is not kept.
                    maximum: 32768
                    minimum: 16
                    type: integer
                  roundAfter:
                    default: 200
                    description: How many new examples of one API key start a round, or half of `maxExamples` if
                      that is less. With 0, only a call does.
                    maximum: 20000
                    minimum: 0
                    type: integer
                  spotChecks:
                    default: 0.05
                    description: The share of the requests that the small model is sure of which is passed on all
                      the same. Without them, nothing shows where it is sure and wrong. For a cascade only.
                    maximum: 1
                    minimum: 0
                    type: number
                  minAgreement:
                    default: 0.8
                    description: How well the answers that a candidate would keep must agree with the held-out ones,
                      on average. For a cascade only.
                    maximum: 0.99
                    minimum: 0
                    type: number
                  epochs:
                    maximum: 100
                    minimum: 1
                    type: integer
                    description: Passes over the examples in a round. By default as in a fine-tuning job.
                  learningRate:
                    maximum: 1
                    minimum: 1.0e-06
                    type: number
                    description: The peak of the learning rate. By default as in a fine-tuning job.
                type: object
                description: Tunes this model, for each API key apart, on what its cascade passed on. With no cascade,
                  it tunes the draft on this model's answers. It stores prompts and answers in `storage`, and is
                  off by default. `{}` turns it on.
              sites:
                description: Groups of nodes with slow links between them. Nodes that match none are one more site,
                  which is not trusted. The scheduler runs at the first trusted site, or else at the first.
                items:
                  properties:
                    name:
                      description: What the status, the metrics and `din join --site` call it.
                      maxLength: 63
                      pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?$
                      type: string
                    nodeSelector:
                      additionalProperties:
                        type: string
                      description: Labels that its nodes have. A node belongs to the first site that it matches.
                      type: object
                    trusted:
                      default: false
                      description: If any site is trusted, only such sites get the scheduler, the model's two ends
                        and the sampling.
                      type: boolean
                  required:
                  - name
                  type: object
                maxItems: 16
                type: array
                x-kubernetes-list-map-keys:
                - name
                x-kubernetes-list-type: map
              links:
                properties:
                  activations:
                    default: exact
                    description: How activations cross between sites. `int8` takes less bandwidth, and changes the
                      output slightly.
                    enum:
                    - exact
                    - int8
                    type: string
                  dscp:
                    default: 0
                    description: The DSCP mark on decoding traffic between sites, such as 46 for expedited forwarding.
                    maximum: 63
                    minimum: 0
                    type: integer
                type: object
                description: What crosses between sites, and how.
              model:
                properties:
                  id:
                    maxLength: 200
                    pattern: ^[A-Za-z0-9_][A-Za-z0-9_.-]*(/[A-Za-z0-9_][A-Za-z0-9_.-]*)?$
                    type: string
                    description: A model on the Hugging Face Hub, such as `HuggingFaceTB/SmolLM2-360M-Instruct`.
                  revision:
                    maxLength: 1024
                    pattern: ^[^/.\x00-\x20][^/\x00-\x20]*(/[^/.\x00-\x20][^/\x00-\x20]*)*$
                    type: string
                    description: A branch, tag or commit of `id`. By default the main branch, as it is when the
                      scheduler starts.
                  tokenSecret:
                    properties:
                      name:
                        description: A Secret in the network's namespace.
                        maxLength: 253
                        pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$
                        type: string
                      key:
                        default: token
                        description: Which of its entries to read.
                        maxLength: 1024
                        minLength: 1
                        type: string
                    required:
                    - name
                    type: object
                    description: The Hub token for a gated or private `id`.
                  path:
                    maxLength: 1024
                    minLength: 1
                    type: string
                    description: 'The folder that holds a safetensors checkpoint, as the pods see it: there, within
                      `/models`, `/model`, `/mnt` or `/data`.'
                  volume:
                    properties:
                      persistentVolumeClaim:
                        properties:
                          claimName:
                            description: A PersistentVolumeClaim in the network's namespace, which several nodes
                              can mount at once.
                            maxLength: 253
                            pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$
                            type: string
                        required:
                        - claimName
                        type: object
                        description: The claim that holds the checkpoint.
                      subPath:
                        maxLength: 1024
                        minLength: 1
                        type: string
                        description: The checkpoint's folder within the volume. By default its root.
                    required:
                    - persistentVolumeClaim
                    type: object
                    description: What is mounted, read-only, at `path`.
                type: object
                x-kubernetes-validations:
                - message: give exactly one of id and path
                  rule: has(self.id) != has(self.path)
                - message: revision and tokenSecret go with id, not with path
                  rule: has(self.id) || !(has(self.revision) || has(self.tokenSecret))
                - message: 'path and volume go together: the volume is mounted at path'
                  rule: has(self.path) == has(self.volume)
                - message: path must be an absolute folder, such as /models/chat
                  rule: '!has(self.path) || self.path.matches(''^(/[^/:]+)+/?$'')'
                description: The model to serve.
              stages:
                maximum: 999
                minimum: 1
                type: integer
                description: Pipeline stages. By default as many as get a token through soonest.
              replicas:
                default: 1
                description: Copies of each stage. With 0, only ShardGroups written by hand run executors.
                maximum: 999
                minimum: 0
                type: integer
              stageReplicas:
                description: Stages that have another number of copies than `replicas`, as a slow one may need.
                items:
                  properties:
                    stage:
                      description: The stage, counted from 0.
                      maximum: 998
                      minimum: 0
                      type: integer
                    replicas:
                      description: Its copies.
                      maximum: 999
                      minimum: 1
                      type: integer
                  required:
                  - stage
                  - replicas
                  type: object
                maxItems: 999
                type: array
                x-kubernetes-list-map-keys:
                - stage
                x-kubernetes-list-type: map
              schedulers:
                default: 1
                description: Scheduler pods. With 2, one leads and the other stands by to take over.
                maximum: 2
                minimum: 1
                type: integer
              device:
                enum:
                - auto
                - cpu
                - cuda
                type: string
                default: auto
                description: What executors compute on. `auto` lets the planner take GPUs, CPUs or some of each.
              dtype:
                enum:
                - auto
                - float32
                - bfloat16
                - float16
                type: string
                default: auto
                description: The type of the weights and activations.
              quantization:
                enum:
                - none
                - int8
                type: string
                default: none
                description: '`int8` rounds the weights to 8 bits as they are loaded, which halves their memory.'
              prefill:
                properties:
                  tensorParallel:
                    maximum: 64
                    minimum: 1
                    type: integer
                    description: Ranks in a stage, which each hold a share of every layer. By default the planner
                      chooses among a node's GPUs, and a stage on CPUs, like a ShardGroup written by hand, has one.
                  ranksPerPod:
                    maximum: 64
                    minimum: 1
                    type: integer
                    description: How many of a stage's ranks share a pod. By default the planner chooses, and in
                      a ShardGroup written by hand all do.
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
                    description: 'Whole cores for each rank: its CPU request and its thread count. By default it
                      requests a quarter of a core and uses whichever are idle.'
                  image:
                    maxLength: 1024
                    pattern: ^\S+$
                    type: string
                    description: The runtime's image. A change rolls out. By default a new pod gets the chart's,
                      or in a ShardGroup written by hand its network's. Any other repository than the chart's must
                      be allowed there.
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
                          description: 'The taint''s key. Left out, with `operator: Exists`, it matches all, which
                            the chart must allow.'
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
                    description: Environment variables of the executors, such as NCCL's settings. They override
                      the chart's, which says what names are allowed.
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
                            description: A PersistentVolumeClaim in the network's namespace, which several nodes
                              can mount at once.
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
                  replicas:
                    default: 1
                    description: Copies of each of its stages.
                    maximum: 999
                    minimum: 0
                    type: integer
                  stages:
                    maximum: 999
                    minimum: 1
                    type: integer
                    description: Its pipeline stages.
                  device:
                    enum:
                    - auto
                    - cpu
                    - cuda
                    type: string
                    description: What its executors compute on.
                type: object
                x-kubernetes-validations:
                - message: ranksPerPod needs a tensorParallel that it divides
                  rule: '!has(self.ranksPerPod) || (has(self.tensorParallel) && self.tensorParallel % self.ranksPerPod
                    == 0)'
                - message: extendedResources takes names such as rdma/hca; cpu, memory and GPUs have their own fields
                  rule: '!has(self.extendedResources) || self.extendedResources.all(name, name.contains(''/'') &&
                    name != ''nvidia.com/gpu'')'
                description: Executors of their own for long prompts, so that those hold up no open stream. What
                  is left out or empty here, but for `replicas`, is as the network has it.
              tlsSecret:
                properties:
                  name:
                    description: A Secret of type `kubernetes.io/tls`, in the network's namespace.
                    maxLength: 253
                    pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$
                    type: string
                required:
                - name
                type: object
                description: The certificate for serving the API over HTTPS, on the same port. By default it is
                  plain HTTP.
              adapters:
                description: LoRA adapters in PEFT's format, which requests choose by their `model`. A change restarts
                  no pod.
                items:
                  properties:
                    name:
                      description: What requests give as `model` to get it.
                      maxLength: 128
                      pattern: ^[A-Za-z0-9][A-Za-z0-9._:-]*$
                      type: string
                    id:
                      maxLength: 200
                      pattern: ^[A-Za-z0-9_][A-Za-z0-9_.-]*(/[A-Za-z0-9_][A-Za-z0-9_.-]*)?$
                      type: string
                      description: An adapter on the Hugging Face Hub. It is fetched with the model's `tokenSecret`.
                    revision:
                      maxLength: 1024
                      pattern: ^[^/.\x00-\x20][^/\x00-\x20]*(/[^/.\x00-\x20][^/\x00-\x20]*)*$
                      type: string
                      description: A branch, tag or commit of `id`. By default the main branch, as it is when a
                        scheduler fetches it.
                    path:
                      maxLength: 1024
                      minLength: 1
                      type: string
                      description: 'A folder with PEFT''s two files, as the scheduler sees it: in a cluster, within
                        `model.path` or `/storage`. It is read again when they change.'
                  required:
                  - name
                  type: object
                  x-kubernetes-validations:
                  - message: give exactly one of id and path
                    rule: has(self.id) != has(self.path)
                  - message: revision goes with id, not with path
                    rule: has(self.id) || !has(self.revision)
                maxItems: 128
                type: array
                x-kubernetes-list-map-keys:
                - name
                x-kubernetes-list-type: map
              storage:
                properties:
                  persistentVolumeClaim:
                    properties:
                      claimName:
                        description: A PersistentVolumeClaim in the network's namespace. By default the chart allows
                          those with `din-storage` in their name.
                        maxLength: 253
                        pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$
                        type: string
                    required:
                    - claimName
                    type: object
                    description: 'The claim. Networks may share it: each has a folder of its name, which its schedulers
                      see as `/storage`.'
                required:
                - persistentVolumeClaim
                type: object
                description: Where published adapters, fine-tuning jobs and what is learned are kept. Only schedulers
                  mount it. Without it, a cluster refuses whatever would have to be stored.
            required:
            - model
            type: object
            x-kubernetes-validations:
            - message: ranksPerPod needs a tensorParallel that it divides
              rule: '!has(self.ranksPerPod) || (has(self.tensorParallel) && self.tensorParallel % self.ranksPerPod
                == 0)'
            - message: extendedResources takes names such as rdma/hca; cpu, memory and GPUs have their own fields
              rule: '!has(self.extendedResources) || self.extendedResources.all(name, name.contains(''/'') && name
                != ''nvidia.com/gpu'')'
            - message: stageReplicas needs stages, and each stage once, counted from 0
              rule: '!has(self.stageReplicas) || self.stageReplicas.all(each, has(self.stages) && each.stage < self.stages)'
            - message: 'autoscaling sets the copies: leave out replicas, stageReplicas and prefill.replicas, and
                change its minReplicas or maxReplicas'
              rule: '!has(self.autoscaling) || (self.replicas == 1 && (!has(self.stageReplicas) || size(self.stageReplicas)
                == 0) && (!has(self.prefill) || self.prefill.replicas == 1))'
            - message: autoscaling.prefill needs prefill
              rule: '!has(self.autoscaling) || !has(self.autoscaling.prefill) || has(self.prefill)'
            - message: learning needs a cascade or a draft
              rule: '!has(self.learning) || has(self.cascade) || has(self.draft)'
            - message: learning needs storage, for its examples
              rule: '!has(self.learning) || has(self.storage)'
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
              model:
                properties:
                  specDigest:
                    description: Identifies the `spec.model`, `spec.dtype` and `spec.quantization` that this was
                      read for.
                    type: string
                  source:
                    properties:
                      id:
                        maxLength: 200
                        pattern: ^[A-Za-z0-9_][A-Za-z0-9_.-]*(/[A-Za-z0-9_][A-Za-z0-9_.-]*)?$
                        type: string
                        description: A model on the Hugging Face Hub, such as `HuggingFaceTB/SmolLM2-360M-Instruct`.
                      revision:
                        maxLength: 1024
                        pattern: ^[^/.\x00-\x20][^/\x00-\x20]*(/[^/.\x00-\x20][^/\x00-\x20]*)*$
                        type: string
                        description: A branch, tag or commit of `id`. By default the main branch, as it is when
                          the scheduler starts.
                      tokenSecret:
                        properties:
                          name:
                            description: A Secret in the network's namespace.
                            maxLength: 253
                            pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$
                            type: string
                          key:
                            default: token
                            description: Which of its entries to read.
                            maxLength: 1024
                            minLength: 1
                            type: string
                        required:
                        - name
                        type: object
                        description: The Hub token for a gated or private `id`.
                      path:
                        maxLength: 1024
                        minLength: 1
                        type: string
                        description: 'The folder that holds a safetensors checkpoint, as the pods see it: there,
                          within `/models`, `/model`, `/mnt` or `/data`.'
                      volume:
                        properties:
                          persistentVolumeClaim:
                            properties:
                              claimName:
                                description: A PersistentVolumeClaim in the network's namespace, which several nodes
                                  can mount at once.
                                maxLength: 253
                                pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$
                                type: string
                            required:
                            - claimName
                            type: object
                            description: The claim that holds the checkpoint.
                          subPath:
                            maxLength: 1024
                            minLength: 1
                            type: string
                            description: The checkpoint's folder within the volume. By default its root.
                        required:
                        - persistentVolumeClaim
                        type: object
                        description: What is mounted, read-only, at `path`.
                    type: object
                    x-kubernetes-validations:
                    - message: give exactly one of id and path
                      rule: has(self.id) != has(self.path)
                    - message: revision and tokenSecret go with id, not with path
                      rule: has(self.id) || !(has(self.revision) || has(self.tokenSecret))
                    - message: 'path and volume go together: the volume is mounted at path'
                      rule: has(self.path) == has(self.volume)
                    - message: path must be an absolute folder, such as /models/chat
                      rule: '!has(self.path) || self.path.matches(''^(/[^/:]+)+/?$'')'
                    description: That `spec.model`.
                  fingerprint:
                    description: Identifies the weights, the config, the dtype and the quantization.
                    type: string
                  revision:
                    type: string
                    description: The Hub commit that every executor loads.
                  dtype:
                    enum:
                    - auto
                    - float32
                    - bfloat16
                    - float16
                    type: string
                    description: The dtype that every executor uses.
                  quantization:
                    enum:
                    - none
                    - int8
                    type: string
                    default: none
                    description: What every executor rounds its weights to.
                  layers:
                    description: How many layers the model has.
                    type: integer
                required:
                - specDigest
                - source
                - fingerprint
                - dtype
                - layers
                type: object
                description: The model as the scheduler found it.
              split:
                properties:
                  id:
                    description: Identifies what the split was made from. It is made anew only when that changes.
                    type: string
                  fingerprint:
                    description: The model that it was made for.
                    type: string
                  stages:
                    description: The stages, in the order that a token passes them.
                    items:
                      properties:
                        layerStart:
                          description: The first layer.
                          type: integer
                        layerEnd:
                          description: The last layer, inclusive.
                          type: integer
                        device:
                          enum:
                          - auto
                          - cpu
                          - cuda
                          type: string
                          description: What its executors compute on.
                        ranks:
                          default: 1
                          description: The ranks of each replica.
                          type: integer
                        ranksPerPod:
                          default: 1
                          description: How many of them share a pod.
                          type: integer
                        memory:
                          type: string
                          description: What each rank may use. Left out where it has a whole GPU.
                        nodes:
                          description: The nodes that had room when the split was made, one for each pod, replica
                            by replica.
                          items:
                            type: string
                          type: array
                        sites:
                          description: Its site, or each replica's if they differ. `""` is the nodes outside `spec.sites`.
                          items:
                            type: string
                          type: array
                        displaces:
                          description: The older ShardGroups that must stop before this stage has room.
                          items:
                            type: string
                          type: array
                      required:
                      - layerStart
                      - layerEnd
                      - device
                      - nodes
                      type: object
                    type: array
                  proven:
                    default: false
                    description: With `autoscaling`, whether its executors have worked yet. Until then it is not
                      scaled to zero.
                    type: boolean
                required:
                - id
                - fingerprint
                - stages
                type: object
                description: Who holds which layers. The network's ShardGroups are made from this.
              prefill:
                properties:
                  id:
                    description: Identifies what the split was made from. It is made anew only when that changes.
                    type: string
                  fingerprint:
                    description: The model that it was made for.
                    type: string
                  stages:
                    description: The stages, in the order that a token passes them.
                    items:
                      properties:
                        layerStart:
                          description: The first layer.
                          type: integer
                        layerEnd:
                          description: The last layer, inclusive.
                          type: integer
                        device:
                          enum:
                          - auto
                          - cpu
                          - cuda
                          type: string
                          description: What its executors compute on.
                        ranks:
                          default: 1
                          description: The ranks of each replica.
                          type: integer
                        ranksPerPod:
                          default: 1
                          description: How many of them share a pod.
                          type: integer
                        memory:
                          type: string
                          description: What each rank may use. Left out where it has a whole GPU.
                        nodes:
                          description: The nodes that had room when the split was made, one for each pod, replica
                            by replica.
                          items:
                            type: string
                          type: array
                        sites:
                          description: Its site, or each replica's if they differ. `""` is the nodes outside `spec.sites`.
                          items:
                            type: string
                          type: array
                        displaces:
                          description: The older ShardGroups that must stop before this stage has room.
                          items:
                            type: string
                          type: array
                      required:
                      - layerStart
                      - layerEnd
                      - device
                      - nodes
                      type: object
                    type: array
                  proven:
                    default: false
                    description: With `autoscaling`, whether its executors have worked yet. Until then it is not
                      scaled to zero.
                    type: boolean
                required:
                - id
                - fingerprint
                - stages
                type: object
                description: The same for `spec.prefill`, with the same fields.
              readyPrefillReplicas:
                type: integer
                description: Its copies that are loaded and attached to the scheduler.
              autoscaling:
                properties:
                  replicas:
                    description: The copies of each stage that the traffic calls for.
                    type: integer
                  prefillReplicas:
                    type: integer
                    description: The same for `spec.prefill`.
                  heldUntil:
                    format: date-time
                    type: string
                    description: Neither is lowered before this, because a new model's scheduler has yet to see
                      the traffic.
                required:
                - replicas
                type: object
                description: What the scheduler has asked for, under `spec.autoscaling`.
              outgoing:
                properties:
                  model:
                    properties:
                      specDigest:
                        description: Identifies the `spec.model`, `spec.dtype` and `spec.quantization` that this
                          was read for.
                        type: string
                      source:
                        properties:
                          id:
                            maxLength: 200
                            pattern: ^[A-Za-z0-9_][A-Za-z0-9_.-]*(/[A-Za-z0-9_][A-Za-z0-9_.-]*)?$
                            type: string
                            description: A model on the Hugging Face Hub, such as `HuggingFaceTB/SmolLM2-360M-Instruct`.
                          revision:
                            maxLength: 1024
                            pattern: ^[^/.\x00-\x20][^/\x00-\x20]*(/[^/.\x00-\x20][^/\x00-\x20]*)*$
                            type: string
                            description: A branch, tag or commit of `id`. By default the main branch, as it is when
                              the scheduler starts.
                          tokenSecret:
                            properties:
                              name:
                                description: A Secret in the network's namespace.
                                maxLength: 253
                                pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$
                                type: string
                              key:
                                default: token
                                description: Which of its entries to read.
                                maxLength: 1024
                                minLength: 1
                                type: string
                            required:
                            - name
                            type: object
                            description: The Hub token for a gated or private `id`.
                          path:
                            maxLength: 1024
                            minLength: 1
                            type: string
                            description: 'The folder that holds a safetensors checkpoint, as the pods see it: there,
                              within `/models`, `/model`, `/mnt` or `/data`.'
                          volume:
                            properties:
                              persistentVolumeClaim:
                                properties:
                                  claimName:
                                    description: A PersistentVolumeClaim in the network's namespace, which several
                                      nodes can mount at once.
                                    maxLength: 253
                                    pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$
                                    type: string
                                required:
                                - claimName
                                type: object
                                description: The claim that holds the checkpoint.
                              subPath:
                                maxLength: 1024
                                minLength: 1
                                type: string
                                description: The checkpoint's folder within the volume. By default its root.
                            required:
                            - persistentVolumeClaim
                            type: object
                            description: What is mounted, read-only, at `path`.
                        type: object
                        x-kubernetes-validations:
                        - message: give exactly one of id and path
                          rule: has(self.id) != has(self.path)
                        - message: revision and tokenSecret go with id, not with path
                          rule: has(self.id) || !(has(self.revision) || has(self.tokenSecret))
                        - message: 'path and volume go together: the volume is mounted at path'
                          rule: has(self.path) == has(self.volume)
                        - message: path must be an absolute folder, such as /models/chat
                          rule: '!has(self.path) || self.path.matches(''^(/[^/:]+)+/?$'')'
                        description: That `spec.model`.
                      fingerprint:
                        description: Identifies the weights, the config, the dtype and the quantization.
                        type: string
                      revision:
                        type: string
                        description: The Hub commit that every executor loads.
                      dtype:
                        enum:
                        - auto
                        - float32
                        - bfloat16
                        - float16
                        type: string
                        description: The dtype that every executor uses.
                      quantization:
                        enum:
                        - none
                        - int8
                        type: string
                        default: none
                        description: What every executor rounds its weights to.
                      layers:
                        description: How many layers the model has.
                        type: integer
                    required:
                    - specDigest
                    - source
                    - fingerprint
                    - dtype
                    - layers
                    type: object
                    description: Its model.
                  split:
                    properties:
                      id:
                        description: Identifies what the split was made from. It is made anew only when that changes.
                        type: string
                      fingerprint:
                        description: The model that it was made for.
                        type: string
                      stages:
                        description: The stages, in the order that a token passes them.
                        items:
                          properties:
                            layerStart:
                              description: The first layer.
                              type: integer
                            layerEnd:
                              description: The last layer, inclusive.
                              type: integer
                            device:
                              enum:
                              - auto
                              - cpu
                              - cuda
                              type: string
                              description: What its executors compute on.
                            ranks:
                              default: 1
                              description: The ranks of each replica.
                              type: integer
                            ranksPerPod:
                              default: 1
                              description: How many of them share a pod.
                              type: integer
                            memory:
                              type: string
                              description: What each rank may use. Left out where it has a whole GPU.
                            nodes:
                              description: The nodes that had room when the split was made, one for each pod, replica
                                by replica.
                              items:
                                type: string
                              type: array
                            sites:
                              description: Its site, or each replica's if they differ. `""` is the nodes outside
                                `spec.sites`.
                              items:
                                type: string
                              type: array
                            displaces:
                              description: The older ShardGroups that must stop before this stage has room.
                              items:
                                type: string
                              type: array
                          required:
                          - layerStart
                          - layerEnd
                          - device
                          - nodes
                          type: object
                        type: array
                      proven:
                        default: false
                        description: With `autoscaling`, whether its executors have worked yet. Until then it is
                          not scaled to zero.
                        type: boolean
                    required:
                    - id
                    - fingerprint
                    - stages
                    type: object
                    description: Its split, unless all its ShardGroups were written by hand.
                required:
                - model
                type: object
                description: During a rollout, what serves until `model` and `split` can. It has the same two fields.
              retired:
                properties:
                  specDigest:
                    description: Identifies the `spec.model`, `spec.dtype` and `spec.quantization` that this was
                      read for.
                    type: string
                  source:
                    properties:
                      id:
                        maxLength: 200
                        pattern: ^[A-Za-z0-9_][A-Za-z0-9_.-]*(/[A-Za-z0-9_][A-Za-z0-9_.-]*)?$
                        type: string
                        description: A model on the Hugging Face Hub, such as `HuggingFaceTB/SmolLM2-360M-Instruct`.
                      revision:
                        maxLength: 1024
                        pattern: ^[^/.\x00-\x20][^/\x00-\x20]*(/[^/.\x00-\x20][^/\x00-\x20]*)*$
                        type: string
                        description: A branch, tag or commit of `id`. By default the main branch, as it is when
                          the scheduler starts.
                      tokenSecret:
                        properties:
                          name:
                            description: A Secret in the network's namespace.
                            maxLength: 253
                            pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$
                            type: string
                          key:
                            default: token
                            description: Which of its entries to read.
                            maxLength: 1024
                            minLength: 1
                            type: string
                        required:
                        - name
                        type: object
                        description: The Hub token for a gated or private `id`.
                      path:
                        maxLength: 1024
                        minLength: 1
                        type: string
                        description: 'The folder that holds a safetensors checkpoint, as the pods see it: there,
                          within `/models`, `/model`, `/mnt` or `/data`.'
                      volume:
                        properties:
                          persistentVolumeClaim:
                            properties:
                              claimName:
                                description: A PersistentVolumeClaim in the network's namespace, which several nodes
                                  can mount at once.
                                maxLength: 253
                                pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$
                                type: string
                            required:
                            - claimName
                            type: object
                            description: The claim that holds the checkpoint.
                          subPath:
                            maxLength: 1024
                            minLength: 1
                            type: string
                            description: The checkpoint's folder within the volume. By default its root.
                        required:
                        - persistentVolumeClaim
                        type: object
                        description: What is mounted, read-only, at `path`.
                    type: object
                    x-kubernetes-validations:
                    - message: give exactly one of id and path
                      rule: has(self.id) != has(self.path)
                    - message: revision and tokenSecret go with id, not with path
                      rule: has(self.id) || !(has(self.revision) || has(self.tokenSecret))
                    - message: 'path and volume go together: the volume is mounted at path'
                      rule: has(self.path) == has(self.volume)
                    - message: path must be an absolute folder, such as /models/chat
                      rule: '!has(self.path) || self.path.matches(''^(/[^/:]+)+/?$'')'
                    description: That `spec.model`.
                  fingerprint:
                    description: Identifies the weights, the config, the dtype and the quantization.
                    type: string
                  revision:
                    type: string
                    description: The Hub commit that every executor loads.
                  dtype:
                    enum:
                    - auto
                    - float32
                    - bfloat16
                    - float16
                    type: string
                    description: The dtype that every executor uses.
                  quantization:
                    enum:
                    - none
                    - int8
                    type: string
                    default: none
                    description: What every executor rounds its weights to.
                  layers:
                    description: How many layers the model has.
                    type: integer
                required:
                - specDigest
                - source
                - fingerprint
                - dtype
                - layers
                type: object
                description: A former model whose scheduler is finishing its requests.
              schedulerImage:
                type: string
                description: The image of the last scheduler that led. A lost one gets it until a newer image has
                  run.
              speeds:
                description: What was measured for the planner, where the nodes are of several kinds.
                items:
                  properties:
                    kind:
                      description: Identifies the nodes that are alike, and how they were measured.
                      type: string
                    node:
                      description: The one that was measured.
                      type: string
                    cpu:
                      properties:
                        gigabytesPerSecond:
                          description: How fast it reads weights, when it multiplies one token by them.
                          maximum: 1000000.0
                          minimum: 0.001
                          type: number
                        teraflops:
                          description: How fast it multiplies many tokens.
                          maximum: 1000000.0
                          minimum: 0.001
                          type: number
                      required:
                      - gigabytesPerSecond
                      - teraflops
                      type: object
                      description: The speed of its cores. Left out if the measurement failed.
                    gpu:
                      properties:
                        gigabytesPerSecond:
                          description: How fast it reads weights, when it multiplies one token by them.
                          maximum: 1000000.0
                          minimum: 0.001
                          type: number
                        teraflops:
                          description: How fast it multiplies many tokens.
                          maximum: 1000000.0
                          minimum: 0.001
                          type: number
                      required:
                      - gigabytesPerSecond
                      - teraflops
                      type: object
                      description: The speed of one of its GPUs.
                  required:
                  - kind
                  - node
                  type: object
                type: array
              device:
                type: string
                description: 'What the split computes on: `cpu`, `cuda` or `cpu+cuda`.'
              stages:
                type: integer
                description: How many stages the split has.
              url:
                type: string
                description: The base URL for OpenAI clients inside the cluster.
              authority:
                properties:
                  phase:
                    enum:
                    - Settled
                    - Trusting
                    - Switching
                    type: string
                    description: In a rotation, pods are `Trusting` a new authority too, and then `Switching` to
                      its certificate.
                  issuedAt:
                    description: When the certificate in use was made.
                    format: date-time
                    type: string
                  expiresAt:
                    description: When it would expire, if it were not replaced.
                    format: date-time
                    type: string
                required:
                - phase
                - issuedAt
                - expiresAt
                type: object
                description: The certificate authority of the network's mutual TLS.
              links:
                description: What has been measured on the links that steps take.
                items:
                  properties:
                    sender:
                      description: The executor that measured it.
                      type: string
                    receiver:
                      description: The executor at the other end, or `scheduler`.
                      type: string
                    senderSite:
                      default: ''
                      description: The sender's site.
                      type: string
                    receiverSite:
                      default: ''
                      description: The receiver's site.
                      type: string
                    roundTripMs:
                      description: The median of the recent round trips.
                      type: number
                    jitterMs:
                      description: How much one round trip differs from the last, on average.
                      type: number
                    megabitsPerSecond:
                      type: number
                      description: The bandwidth. Left out until it has been measured.
                    degraded:
                      default: false
                      description: It has become much worse than it was, and requests avoid it where they can.
                      type: boolean
                  required:
                  - sender
                  - receiver
                  - roundTripMs
                  - jitterMs
                  type: object
                type: array
              adapters:
                description: The adapters of the scheduler that callers reach.
                items:
                  properties:
                    name:
                      description: What requests give as `model`.
                      type: string
                    origin:
                      description: '`spec` for one of `spec.adapters`, and `storage` for one that an admin call
                        or a job published.'
                      enum:
                      - spec
                      - storage
                      type: string
                    source:
                      description: Where it comes from.
                      type: string
                    state:
                      description: Whether that is what is served.
                      enum:
                      - loading
                      - ready
                      - failed
                      type: string
                    version:
                      type: string
                      description: A digest of what is served, which is a former version while another loads or
                        has failed.
                    error:
                      type: string
                      description: Why it has failed, and what to do.
                  required:
                  - name
                  - origin
                  - source
                  - state
                  type: object
                type: array
            type: object
        required:
        - spec
        type: object
        x-kubernetes-validations:
        - message: 'the name is also its Service''s: start it with a letter, use no dots, and keep it to 48 characters'
          rule: self.metadata.name.matches('^[a-z]([-a-z0-9]*[a-z0-9])?$') && size(self.metadata.name) <= 48
