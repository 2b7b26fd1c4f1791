# Generated from operator/trainshed_operator by `make generate`. Do not edit.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: trainjobs.trainshed.dev
spec:
  group: trainshed.dev
  scope: Namespaced
  names:
    kind: TrainJob
    listKind: TrainJobList
    plural: trainjobs
    singular: trainjob
    shortNames:
    - tj
  versions:
  - name: v1alpha1
    served: true
    storage: true
    additionalPrinterColumns:
    - name: State
      type: string
      jsonPath: .status.state
    - name: Workers
      type: integer
      jsonPath: .status.workers
    - name: Attempt
      type: integer
      jsonPath: .status.attempt
    - name: Step
      type: integer
      jsonPath: .status.progress.step
    - name: Total
      type: integer
      jsonPath: .status.progress.totalSteps
    - name: Loss
      type: string
      jsonPath: .status.loss
    - name: ETA
      type: string
      jsonPath: .status.progress.estimatedEndTime
    - name: Reports
      type: integer
      jsonPath: .status.reports
    - name: Last failure
      type: string
      jsonPath: .status.lastFailure.reason
    - name: Metrics
      type: string
      jsonPath: .status.metrics
      priority: 1
    - name: Image
      type: string
      jsonPath: .status.image
      priority: 1
    - name: Runtime
      type: string
      jsonPath: .status.runtime.name
      priority: 1
    - name: Checkpoint
      type: string
      jsonPath: .status.checkpoint.path
      priority: 1
    - name: Age
      type: date
      jsonPath: .metadata.creationTimestamp
    - name: Message
      type: string
      jsonPath: .status.message
    schema:
      openAPIV3Schema:
        description: 'A distributed training run: a group of worker pods and its controller.'
        type: object
        required:
        - spec
        properties:
          apiVersion:
            type: string
          kind:
            type: string
          metadata:
            type: object
          spec:
            description: What to train, and on what. The names follow Ray Train's.
            properties:
              runtimeRef:
                properties:
                  name:
                    description: The runtime's name, or none to do without one.
                    maxLength: 253
                    pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                    type: string
                  kind:
                    enum:
                    - TrainRuntime
                    - ClusterTrainRuntime
                    type: string
                    description: If unset, the namespace's TrainRuntime of that name, or else the ClusterTrainRuntime.
                required:
                - name
                type: object
                description: The runtime whose image, storage, volumes, variables, queue and pod template
                  lie under the job's own. If unset, the namespace's default runtime, or else the cluster's,
                  if there is one.
              image:
                maxLength: 1024
                minLength: 1
                type: string
                description: The workers' image. It needs python3 (3.10 or newer) on its PATH and your
                  own libraries. If unset, the image of podTemplate's trainer container, the runtime's,
                  or the operator's.
              trainLoopPerWorker:
                maxLength: 1024
                type: string
                description: The function that every worker calls, as module:function. Give this or command.
              command:
                items:
                  type: string
                minItems: 1
                type: array
                description: The program to run, never through a shell. `python ...` runs once per worker
                  with torchrun's environment variables, and torchrun, `accelerate launch` and deepspeed
                  are read as the program that they name, also in a shell script. Give this or trainLoopPerWorker.
              launch:
                description: Run command once per worker (PerWorker, the default), or once per pod if
                  it starts its own processes (PerPod).
                enum:
                - PerWorker
                - PerPod
                type: string
              trainLoopConfig:
                type: object
                x-kubernetes-preserve-unknown-fields: true
                description: Any JSON object up to 256 KiB, passed to trainLoopPerWorker if that takes
                  an argument.
              files:
                additionalProperties:
                  type: string
                description: Text files by relative path, 1 MiB in all. They become the working directory,
                  which is on sys.path.
                maxProperties: 2000
                type: object
              code:
                properties:
                  snapshot:
                    maxLength: 64
                    pattern: ^[0-9a-f]{64}$
                    type: string
                    description: The SHA-256 of a tree that `trainshed submit` has put into the job's
                      storage.
                  git:
                    properties:
                      url:
                        description: The repository, as `git clone` takes it. The image needs git.
                        maxLength: 1024
                        minLength: 1
                        type: string
                      revision:
                        maxLength: 253
                        minLength: 1
                        type: string
                        description: A branch, a tag or a commit. The default branch if unset. The commit
                          that it names at the job's start is pinned in status.commit.
                      directory:
                        maxLength: 253
                        minLength: 1
                        type: string
                        description: The part of the repository to take, if not all.
                      secretName:
                        maxLength: 253
                        minLength: 1
                        type: string
                        description: A Secret with password (or token) and username, or with ssh-privatekey
                          and known_hosts.
                    required:
                    - url
                    type: object
                    x-kubernetes-validations:
                    - rule: '!self.url.matches(''^https?://[^/]*:[^/]*@'')'
                      message: 'anyone who reads the job would see that password: put it in a Secret,
                        and give secretName'
                      fieldPath: .url
                    - rule: '!has(self.revision) || !self.revision.matches(''^[-+]|[:*[:space:]]'')'
                      message: name one branch, tag or commit
                      fieldPath: .revision
                    - rule: '!has(self.directory) || !self.directory.matches(''^/|(^|/)[.][.](/|$)'')'
                      message: write it as a relative path, with no '..'
                      fieldPath: .directory
                    description: A git repository, which each pod fetches.
                type: object
                x-kubernetes-validations:
                - rule: has(self.snapshot) != has(self.git)
                  message: set exactly one of snapshot and git
                description: A tree of up to 1 GiB, with binaries and links, that becomes the working
                  directory. Any files are laid over it.
              dependencies:
                properties:
                  requirements:
                    maxLength: 253
                    minLength: 1
                    type: string
                    description: A requirements file, a pyproject.toml or a uv.lock among the job's code.
                      Its lines for torch are passed over if the image has torch.
                  pip:
                    description: More packages, as the lines of a requirements file. They win over the
                      file's, and naming torch here replaces the image's.
                    items:
                      maxLength: 1024
                      minLength: 1
                      type: string
                    maxItems: 512
                    type: array
                  setup:
                    items:
                      type: string
                    minItems: 1
                    type: array
                    description: A command that each pod runs once after that, in the working directory,
                      with no shell.
                type: object
                x-kubernetes-validations:
                - rule: '!has(self.requirements) || !self.requirements.matches(''^/|(^|/)[.][.](/|$)'')'
                  message: write it as a relative path, with no '..'
                  fieldPath: .requirements
                description: What each pod installs on top of the image's packages. All get the same versions.
              env:
                description: Environment variables for the workers.
                items:
                  description: A Kubernetes EnvVar.
                  properties:
                    name:
                      description: The variable's name.
                      minLength: 1
                      type: string
                    value:
                      type: string
                      description: Its value. As in any pod, $(NAME) stands for a variable defined before
                        it.
                    valueFrom:
                      type: object
                      x-kubernetes-preserve-unknown-fields: true
                      description: A Kubernetes EnvVarSource, such as secretKeyRef.
                  required:
                  - name
                  type: object
                type: array
              scalingConfig:
                properties:
                  numWorkers:
                    maximum: 100000
                    minimum: 1
                    type: integer
                    description: How many workers (ranks) train. 1 if unset. A change takes effect at
                      the next checkpoint.
                  minWorkers:
                    maximum: 100000
                    minimum: 0
                    type: integer
                    description: 'With maxWorkers, in place of numWorkers: the job is elastic, and trains
                      once this many workers (at least one pod) have room.'
                  maxWorkers:
                    maximum: 100000
                    minimum: 1
                    type: integer
                    description: The most workers that an elastic job grows to. Pods for all of them are
                      asked for.
                  elasticResizeMonitorIntervalS:
                    description: Seconds that an elastic job trains after each start before it grows into
                      new room. 60 if unset.
                    maximum: 2147483647
                    minimum: 0
                    type: number
                  workersPerPod:
                    maximum: 1024
                    minimum: 1
                    type: integer
                    description: How many workers share a pod, and so see each other's GPUs (NVLink needs
                      that). Must divide the worker counts. If unset, the operator chooses (1) and records
                      it in status.workersPerPod.
                  sparePods:
                    description: Idle pods, with all their resources, kept warm to take a lost pod's place.
                    maximum: 64
                    minimum: 0
                    type: integer
                  useGpu:
                    description: Give each worker one GPU, or resourcesPerWorker.GPU of them.
                    type: boolean
                  gpuDeviceClass:
                    maxLength: 253
                    minLength: 1
                    type: string
                    description: Get those GPUs by Dynamic Resource Allocation, from this DeviceClass,
                      such as gpu.nvidia.com. If unset, the cluster's choice, unless the job names a GPU
                      resource or claim of its own.
                  resourcesPerWorker:
                    properties:
                      CPU:
                        description: Cores, such as 4, 0.5 or 500m.
                        x-kubernetes-preserve-unknown-fields: true
                      GPU:
                        maximum: 1024
                        minimum: 0
                        type: number
                        description: Whole GPUs. Needs useGpu.
                      memory:
                        description: Bytes, or a quantity such as 16Gi.
                        x-kubernetes-preserve-unknown-fields: true
                    type: object
                    x-kubernetes-validations:
                    - rule: '!has(self.GPU) || double(self.GPU) == double(int(self.GPU))'
                      message: 'Kubernetes cannot give out a fraction of a GPU: ask for a whole number,
                        or for a MIG or time-slicing resource by its own name'
                      fieldPath: .GPU
                    description: 'What each worker requests: CPU, GPU, memory, or any Kubernetes resource
                      name. If unset, or with memory alone, one CPU. A worker with GPUs gets the cluster''s
                      CPUs and memory for each, unless it names its own.'
                    x-kubernetes-preserve-unknown-fields: true
                  acceleratorType:
                    maxLength: 253
                    minLength: 1
                    type: string
                    description: Run only on nodes with this accelerator, such as H100. The administrator
                      maps these names to node labels.
                  placementStrategy:
                    description: PACK (the default) and SPREAD prefer few or many nodes. STRICT_PACK requires
                      one node for all workers, and STRICT_SPREAD one node for each.
                    enum:
                    - PACK
                    - SPREAD
                    - STRICT_PACK
                    - STRICT_SPREAD
                    type: string
                  labelSelector:
                    additionalProperties:
                      type: string
                    description: Node labels that the pods require. A value may also be !value, in(a,b)
                      or !in(a,b).
                    maxProperties: 64
                    type: object
                type: object
                x-kubernetes-validations:
                - rule: has(self.minWorkers) == has(self.maxWorkers)
                  message: 'an elastic job needs both minWorkers and maxWorkers: set the other, or use
                    numWorkers'
                - rule: '!has(self.numWorkers) || !(has(self.minWorkers) || has(self.maxWorkers))'
                  message: set numWorkers for a fixed size, or minWorkers and maxWorkers, but not both
                - rule: '!has(self.maxWorkers) || self.?minWorkers.orValue(0) <= self.maxWorkers'
                  message: 'minWorkers is above maxWorkers: lower it, or raise maxWorkers'
                  fieldPath: .minWorkers
                - rule: has(self.maxWorkers) || self.?numWorkers.orValue(1) % self.?workersPerPod.orValue(1)
                    == 0
                  message: make numWorkers (1 if unset) a multiple of workersPerPod
                - rule: self.?minWorkers.orValue(0) % self.?workersPerPod.orValue(1) == 0 && self.?maxWorkers.orValue(0)
                    % self.?workersPerPod.orValue(1) == 0
                  message: 'a job grows by whole pods: make minWorkers and maxWorkers multiples of workersPerPod'
                - rule: self.?maxWorkers.orValue(self.?numWorkers.orValue(1)) <= 10000 * self.?workersPerPod.orValue(1)
                  message: 'a job may have at most 10000 pods: raise workersPerPod, or ask for fewer workers'
                - rule: self.?useGpu.orValue(false) || double(self.?resourcesPerWorker.?GPU.orValue(0.0))
                    == 0.0
                  message: 'resourcesPerWorker asks for a GPU: set useGpu to true, or remove GPU'
                  fieldPath: .useGpu
                - rule: '!self.?useGpu.orValue(false) || double(self.?resourcesPerWorker.?GPU.orValue(1.0))
                    > 0.0'
                  message: 'resourcesPerWorker.GPU is 0: set useGpu to false, or ask for at least one
                    GPU'
                  fieldPath: .useGpu
                - rule: self.?useGpu.orValue(false) || !has(self.gpuDeviceClass)
                  message: 'gpuDeviceClass asks for a GPU: set useGpu to true, or remove it'
                  fieldPath: .useGpu
                - rule: self.?placementStrategy.orValue('PACK') != 'STRICT_SPREAD' || self.?workersPerPod.orValue(1)
                    == 1
                  message: 'STRICT_SPREAD puts each worker on a node of its own: remove workersPerPod,
                    or use SPREAD'
                  fieldPath: .placementStrategy
                description: How many workers there are, what each needs, and where they run.
              backendConfig:
                properties:
                  framework:
                    maxLength: 253
                    minLength: 1
                    type: string
                    description: 'What to set up before trainLoopPerWorker is called: torch (the default),
                      none, jax, tensorflow, xgboost, lightgbm, or your own BackendConfig as module:Class.
                      torchft also divides the workers into replica groups, which fail and are replaced
                      one by one.'
                  backend:
                    maxLength: 253
                    minLength: 1
                    type: string
                    description: The torch.distributed backend. If unset, nccl with GPUs and gloo without.
                  timeoutS:
                    minimum: 1
                    type: integer
                    description: Seconds that a collective may wait. 1800 if unset.
                  workersPerReplicaGroup:
                    maximum: 100000
                    minimum: 1
                    type: integer
                    description: With torchft, how many workers hold one copy of the model. A multiple
                      of workersPerPod that divides numWorkers. If unset, one pod's.
                  lighthouseKwargs:
                    properties:
                      minReplicas:
                        maximum: 100000
                        minimum: 1
                        type: integer
                        description: The fewest groups that form a quorum. 1 if unset.
                      joinTimeoutMs:
                        maximum: 2147483647
                        minimum: 1
                        type: integer
                        description: How long a quorum waits for a group that is alive but late. 30000
                          if unset.
                      quorumTickMs:
                        maximum: 2147483647
                        minimum: 1
                        type: integer
                        description: How often the lighthouse looks for a quorum while it waits. 50 if
                          unset.
                      heartbeatTimeoutMs:
                        maximum: 2147483647
                        minimum: 1
                        type: integer
                        description: How long a silent group counts as alive, and so how long the others
                          wait for one that has died. 1000 if unset.
                    type: object
                    description: With torchft, the settings of its lighthouse.
                type: object
                x-kubernetes-validations:
                - rule: '!has(self.framework) || self.framework in [''torch'', ''torchft'', ''none'',
                    ''jax'', ''tensorflow'', ''xgboost'', ''lightgbm''] || (self.framework.matches(''^[^\\s:/]+:[^\\s:/]+$'')
                    && !self.framework.contains(''.py:''))'
                  message: use one of torch, torchft, none, jax, tensorflow, xgboost, lightgbm, or your
                    own BackendConfig as module:Class
                  fieldPath: .framework
                - rule: '!has(self.backend) || self.?framework.orValue(''torch'') in [''torch'', ''torchft'']'
                  message: 'only torch has a choice of backends: remove backend, or use framework torch'
                  fieldPath: .backend
                - rule: '!(has(self.workersPerReplicaGroup) || has(self.lighthouseKwargs)) || self.?framework.orValue('''')
                    == ''torchft'''
                  message: 'only torchft has replica groups: use it, or remove workersPerReplicaGroup
                    and lighthouseKwargs'
                  fieldPath: .framework
                description: The distributed framework.
              datasets:
                additionalProperties:
                  maxLength: 253
                  minLength: 1
                  type: string
                description: Ray Datasets for get_dataset_shard(), each a function (module:function) that
                  makes one. A Ray cluster is formed from the job's pods to run them.
                maxProperties: 64
                type: object
              datasetConfig:
                properties:
                  datasetsToSplit:
                    items:
                      maxLength: 253
                      minLength: 1
                      type: string
                    maxItems: 64
                    type: array
                    description: The datasets that are split into equal shards, one for each worker. The
                      others go whole to every worker. If unset, all are split.
                type: object
                description: How the datasets are shared among the workers.
              startRay:
                type: boolean
                description: 'Form a Ray cluster from the job''s pods even without datasets: for a script
                  that makes its own Datasets, or uses Ray in another way.'
              runConfig:
                properties:
                  name:
                    maxLength: 255
                    minLength: 1
                    type: string
                    description: The experiment's name. If unset, the job's name and part of its UID.
                      A job with the same name and storagePath as an earlier one resumes from that one's
                      latest checkpoint.
                  storagePath:
                    maxLength: 1024
                    minLength: 1
                    type: string
                    description: 'Where the working directory and the checkpoints are kept: pvc://claim/dir,
                      an absolute path on a mounted volume, or a URI that pyarrow opens (s3://, gs://).
                      If unset, the runtime''s storage or the cluster''s default, if any. The word default
                      insists on that, and none keeps nothing.'
                  keepPaths:
                    items:
                      maxLength: 253
                      minLength: 1
                      type: string
                    maxItems: 64
                    type: array
                    description: The parts of the working directory to keep, as relative paths or patterns
                      such as out and *.json. One that starts with ! is left out. If unset, all that the
                      program writes there.
                  checkpointConfig:
                    properties:
                      numToKeep:
                        minimum: 1
                        type: integer
                        description: How many of the best checkpoints to keep, beside the latest. All
                          if unset.
                      checkpointScoreAttribute:
                        maxLength: 253
                        minLength: 1
                        type: string
                        description: The metric that ranks checkpoints; nested keys are joined with /.
                          If unset, the newer is the better.
                      checkpointScoreOrder:
                        enum:
                        - max
                        - min
                        type: string
                        description: Whether the highest score (max, the default) or the lowest (min)
                          is the best.
                    type: object
                    description: Which checkpoints are kept.
                  callbacks:
                    description: Worker, train-context, report and user callbacks, as module:name. They
                      run in the pods.
                    items:
                      maxLength: 253
                      minLength: 1
                      type: string
                    maxItems: 64
                    type: array
                  adapters:
                    description: Set to false to leave the Trainers of Transformers and Lightning alone.
                      They then save, resume and log only as the program tells them to.
                    type: boolean
                  failureConfig:
                    properties:
                      maxFailures:
                        minimum: -1
                        type: integer
                        description: Restarts allowed after a worker fails (an exception, a signal, OOMKilled).
                          0 if unset; -1 is no limit.
                      controllerFailureLimit:
                        minimum: -1
                        type: integer
                        description: Retries allowed after the pods could not be placed or started. -1,
                          no limit, if unset.
                      maxStartFailures:
                        minimum: -1
                        type: integer
                        description: Retries in a row allowed for pods that have a node and do not start,
                          as when an init container fails or the image cannot be pulled. -1 is no limit.
                          If neither this nor controllerFailureLimit is set, 3, or 10 once the job has
                          run.
                      maxPreemptionFailures:
                        minimum: -1
                        type: integer
                        description: Restarts allowed after a pod is evicted, deleted or preempted, or
                          its node is lost. -1, no limit, if unset.
                      drainTimeoutS:
                        maximum: 2147483647
                        minimum: 0
                        type: integer
                        description: Seconds that the workers have to stop on eviction, suspend or resize,
                          and the grace period of new pods. If unset, suspend and resize wait for the
                          next checkpoint of a program that reports them, however far off; all else gets
                          the template's grace period, or 120.
                      hangTimeoutS:
                        maximum: 2147483647
                        minimum: 1
                        type: integer
                        description: Fail the attempt, and log every rank's stack, when no rank has made
                          progress for this many seconds. Off if unset.
                      rescueTimeoutS:
                        maximum: 2147483647
                        minimum: 0
                        type: integer
                        description: Seconds that a surviving rank has to save the last step after a failure,
                          and that a rank which has raised has for a clean-up that is at work. 120 if
                          unset; 0 turns that off. A change applies from the next attempt on.
                      checkNodes:
                        type: boolean
                        description: Have the pods test their devices and links before the workers start
                          on new nodes, and replace a pod that fails. If unset, they do so only after
                          a node has come under suspicion; if false, never.
                    type: object
                    description: How many failures of each kind the job survives.
                type: object
                x-kubernetes-validations:
                - rule: '!has(self.name) || !(self.name.contains(''/'') || self.name in [''.'', ''..''])'
                  message: 'the name becomes a directory: leave out ''/'', and do not use ''.'' or ''..'''
                  fieldPath: .name
                - rule: '!has(self.storagePath) || self.storagePath.matches(''^(/|[a-z][a-z0-9+.-]*://.|(default|none)$)'')'
                  message: use pvc://claim/dir, an absolute path on a mounted volume, a URI such as s3://b/dir,
                    or the word default or none
                  fieldPath: .storagePath
                - rule: '!has(self.keepPaths) || self.keepPaths.all(p, !p.matches(''^!?(/|$)|(^!?|/)[.][.](/|$)''))'
                  message: write each relative to the working directory, with no '..'
                  fieldPath: .keepPaths
                - rule: '!has(self.storagePath) || !self.storagePath.startsWith(''pvc://'') || (self.storagePath.matches(''^pvc://[a-z0-9][a-z0-9.-]*(/|$)'')
                    && !(self.storagePath + ''/'').contains(''/../''))'
                  message: write it as pvc://claim/dir, with the claim's name in lower case and no '..'
                  fieldPath: .storagePath
                - rule: '!has(self.callbacks) || self.callbacks.all(c, (c.matches(''^[^\\s:/]+:[^\\s:/]+$'')
                    && !c.contains(''.py:'')))'
                  message: write each as module:name, such as hooks:Notify for Notify in hooks.py
                  fieldPath: .callbacks
                description: The run's name and storage, and how it meets failures.
              podFailurePolicy:
                properties:
                  rules:
                    description: The first rule that matches the root cause's exit code decides.
                    items:
                      properties:
                        action:
                          description: FailJob ends the job at once, Ignore restarts it and spends no
                            budget, and Count does what no rule would.
                          enum:
                          - FailJob
                          - Ignore
                          - Count
                          type: string
                        onExitCodes:
                          properties:
                            containerName:
                              maxLength: 63
                              minLength: 1
                              type: string
                              description: 'Only this container''s exit codes: trainer for the workers'',
                                or the name of an init container or a sidecar. All of them if unset.'
                            operator:
                              description: Whether the rule is for the codes in values (In), or for all
                                others (NotIn).
                              enum:
                              - In
                              - NotIn
                              type: string
                            values:
                              description: Exit codes. An exception is 1, and a signal is 128 plus its
                                number.
                              items:
                                maximum: 255
                                minimum: 0
                                type: integer
                              maxItems: 255
                              minItems: 1
                              type: array
                          required:
                          - operator
                          - values
                          type: object
                          x-kubernetes-validations:
                          - rule: self.operator != 'In' || !(0 in self.values)
                            message: '0 is no failure, so no rule applies to it: remove it'
                            fieldPath: .values
                          description: The exit codes that the rule is for.
                      required:
                      - action
                      - onExitCodes
                      type: object
                    maxItems: 20
                    type: array
                required:
                - rules
                type: object
                description: Exit codes that end the job at once, or that restart it for free, as in a
                  Job.
              suspend:
                description: Set to true to stop at the next checkpoint and free all pods, and to false
                  to resume.
                type: boolean
              activeDeadlineSeconds:
                maximum: 2147483647
                minimum: 1
                type: integer
                description: End the job as Errored after this long. Time spent waiting for pods counts;
                  a resume restarts the clock.
              ttlSecondsAfterFinished:
                maximum: 2147483647
                minimum: 0
                type: integer
                description: Delete the pods this long after the job has ended. The TrainJob stays.
              abort:
                description: Set to true to end the job as Aborted. The TrainJob and its logs stay.
                type: boolean
              podTemplate:
                description: A PodTemplateSpec for volumes, sidecars and all else. The other fields win
                  over it. The workers run in its container named trainer, whose command, if any, is a
                  wrapper that must run its arguments.
                type: object
                x-kubernetes-preserve-unknown-fields: true
            type: object
            x-kubernetes-validations:
            - rule: has(self.trainLoopPerWorker) != has(self.command)
              message: set exactly one of trainLoopPerWorker (module:function) and command
            - rule: '!has(self.trainLoopPerWorker) || (self.trainLoopPerWorker.matches(''^[^\\s:/]+:[^\\s:/]+$'')
                && !self.trainLoopPerWorker.contains(''.py:''))'
              message: write it as module:function, such as train:train_func for train_func in train.py
              fieldPath: .trainLoopPerWorker
            - rule: has(self.command) || self.?launch.orValue('PerWorker') == 'PerWorker'
              message: 'PerPod is for a command: remove launch, since a function runs once per worker'
              fieldPath: .launch
            - rule: '!has(self.command) || !has(self.trainLoopConfig)'
              message: 'only trainLoopPerWorker is given trainLoopConfig: pass a command''s settings as
                arguments or in env'
              fieldPath: .trainLoopConfig
            - rule: '!has(self.files) || size(self.files) == 0 || self.files.map(name, size(self.files[name])).sum()
                <= 1048576'
              message: 'the files may take at most 1048576 bytes in all: send large files with `trainshed
                submit`, or put them in the image or on a volume'
              fieldPath: .files
            - rule: '!self.?code.?snapshot.hasValue() || self.?runConfig.?storagePath.orValue('''') !=
                ''none'''
              message: 'a snapshot is in the job''s storage: give runConfig.storagePath'
              fieldPath: .code.snapshot
            - rule: '!has(self.datasets) || self.datasets.all(k, (self.datasets[k].matches(''^[^\\s:/]+:[^\\s:/]+$'')
                && !self.datasets[k].contains(''.py:'')))'
              message: write each as module:function, naming a function that returns a Ray Dataset
              fieldPath: .datasets
            - rule: '!has(self.datasets) || size(self.datasets) == 0 || self.?startRay.orValue(true)'
              message: 'datasets need Ray: remove startRay, or remove datasets'
              fieldPath: .startRay
            - rule: '!has(self.datasetConfig) || has(self.datasets) || self.?startRay.orValue(false)'
              message: 'there is no dataset to configure: add datasets, or startRay for a script''s own'
              fieldPath: .datasetConfig
            - rule: '!has(self.datasets) || !has(self.datasetConfig) || !has(self.datasetConfig.datasetsToSplit)
                || has(self.command) || self.datasetConfig.datasetsToSplit.all(name, name in self.datasets)'
              message: list only names that are in datasets
              fieldPath: .datasetConfig.datasetsToSplit
            - rule: '!self.?backendConfig.?workersPerReplicaGroup.hasValue() || self.?backendConfig.?workersPerReplicaGroup.value()
                % self.?scalingConfig.?workersPerPod.orValue(1) == 0'
              message: 'a replica group is made of whole pods: use a multiple of workersPerPod'
              fieldPath: .backendConfig.workersPerReplicaGroup
            - rule: '!self.?scalingConfig.?maxWorkers.hasValue() || !self.?backendConfig.?workersPerReplicaGroup.hasValue()
                || self.?backendConfig.?workersPerReplicaGroup.value() == self.?scalingConfig.?workersPerPod.orValue(1)'
              message: 'an elastic job changes by single pods, so each must be a whole replica group:
                remove workersPerReplicaGroup, or use numWorkers'
              fieldPath: .backendConfig.workersPerReplicaGroup
            - rule: self.?scalingConfig.?maxWorkers.hasValue() || self.?scalingConfig.?numWorkers.orValue(1)
                % self.?backendConfig.?workersPerReplicaGroup.orValue(1) == 0
              message: make numWorkers (1 if unset) a multiple of workersPerReplicaGroup
              fieldPath: .backendConfig.workersPerReplicaGroup
            - rule: self.?backendConfig.?lighthouseKwargs.?minReplicas.orValue(0) * self.?backendConfig.?workersPerReplicaGroup.orValue(self.?scalingConfig.?workersPerPod.orValue(1))
                <= self.?scalingConfig.?minWorkers.orValue(self.?scalingConfig.?numWorkers.orValue(1))
              message: 'the job may have fewer replica groups than that, and would never reach a quorum:
                lower minReplicas, or raise numWorkers or minWorkers'
              fieldPath: .backendConfig.lighthouseKwargs.minReplicas
            - rule: self.?backendConfig.?framework.orValue('') != 'torchft' || (!self.?startRay.orValue(false)
                && (!has(self.datasets) || size(self.datasets) == 0))
              message: 'a Ray cluster cannot outlive the loss of a replica group: remove datasets and
                startRay, or use framework torch'
              fieldPath: .backendConfig.framework
          status:
            description: How the job is doing. Only the operator writes it.
            properties:
              state:
                enum:
                - Initializing
                - Scheduling
                - Rescheduling
                - Running
                - Preempting
                - Restarting
                - Resizing
                - Suspended
                - ShuttingDown
                - Finished
                - Errored
                - Aborted
                type: string
                description: The controller's state. Finished, Errored and Aborted are final.
              reason:
                description: What is happening, in one word.
                type: string
              message:
                description: What is happening and, if the job is stuck, why.
                type: string
              drain:
                properties:
                  reason:
                    enum:
                    - Preemption
                    - Suspension
                    - Resize
                    - Move
                    type: string
                    description: Why the workers are asked to stop. Move takes the job off a node in avoidedNodes.
                  method:
                    description: 'How: they save their next step, stop at their next checkpoint, have
                      been sent SIGTERM, or are only told by get_preemption_info(). Unset until the pods
                      have answered.'
                    enum:
                    - Checkpoint
                    - Step
                    - SignalAndCheckpoint
                    - Notice
                    - Signal
                    type: string
                  deadline:
                    format: date-time
                    type: string
                    description: When they are stopped regardless, or the first of them goes with its
                      pod or its node. Unset if the job waits for as long as it takes.
                required:
                - reason
                type: object
                description: The drain that is under way, if any.
              attempt:
                description: 'How often the workers have been started: 1 for the first start.'
                type: integer
              workers:
                description: The present world size or, while the job waits for pods, the size that it
                  waits for.
                type: integer
              workersPerPod:
                type: integer
                description: Workers in each pod, fixed at the first start.
              image:
                type: string
                description: The workers' image, fixed at the first start.
              runtime:
                properties:
                  kind:
                    description: Its kind.
                    enum:
                    - TrainRuntime
                    - ClusterTrainRuntime
                    type: string
                  name:
                    description: Its name.
                    type: string
                  byDefault:
                    description: The job named none, and this was the default.
                    type: boolean
                  revision:
                    description: The ControllerRevision that holds the job's copy of it.
                    pattern: ^[-a-z0-9]+-runtime-[0-9a-f]{8}$
                    type: string
                required:
                - kind
                - name
                - revision
                type: object
                description: The runtime that the job took, fixed at the first start.
              commit:
                type: string
                description: The commit of code.git that all pods have.
              packages:
                items:
                  type: string
                type: array
                description: What all pods have installed for spec.dependencies, with the versions.
              sparePods:
                type: integer
                description: Spare pods that are ready.
              avoidedNodes:
                items:
                  properties:
                    name:
                      description: The node.
                      type: string
                    reason:
                      description: Why new pods keep off it.
                      type: string
                    strict:
                      description: False once a pod has fitted nowhere else, which makes it a preference.
                      type: boolean
                    lost:
                      description: It went away or evicted a pod, so it may come back sound.
                      type: boolean
                    leaving:
                      type: boolean
                      description: Pods that are there work on until others are ready to take their places.
                  required:
                  - name
                  - reason
                  type: object
                type: array
                description: Nodes that were lost, failed, or are unhealthy or slow. The job's new pods
                  keep off them.
              nodeCheck:
                properties:
                  result:
                    description: Failed if a pod was shown to be at fault. Inconclusive if a test was
                      not made, or went badly with no culprit.
                    enum:
                    - Passed
                    - Failed
                    - Inconclusive
                    type: string
                  cause:
                    description: Why the nodes were checked.
                    type: string
                  message:
                    description: What was measured.
                    type: string
                  time:
                    description: When the check ended.
                    format: date-time
                    type: string
                  seconds:
                    description: How long it took.
                    type: number
                  failedPods:
                    items:
                      properties:
                        pod:
                          description: The pod.
                          type: string
                        node:
                          description: Its node.
                          type: string
                        message:
                          description: What was measured there, beside what its peers reached.
                          type: string
                        replaced:
                          description: False if the job trains with it, for the reason that the message
                            gives.
                          type: boolean
                      required:
                      - pod
                      - node
                      - message
                      - replaced
                      type: object
                    type: array
                    description: The latest eight pods that have failed this check or an earlier one.
                required:
                - result
                - cause
                - message
                - time
                - seconds
                type: object
                description: The latest check of the pods' devices and links.
              slowRanks:
                items:
                  properties:
                    rank:
                      description: The rank.
                      type: integer
                    node:
                      description: Its node.
                      type: string
                    pod:
                      description: Its pod.
                      type: string
                    percentSlower:
                      description: How much longer it works in a step than its peers, apart from waiting.
                      type: integer
                    since:
                      description: When it was named.
                      format: date-time
                      type: string
                    message:
                      description: Whether the job moves off that node, or why not.
                      type: string
                  required:
                  - rank
                  - node
                  - pod
                  - percentSlower
                  - since
                  - message
                  type: object
                type: array
                description: 'Ranks that stay slower than their peers and hold them back: at most the
                  16 slowest.'
              failures:
                properties:
                  worker:
                    description: Counted against maxFailures.
                    type: integer
                  controller:
                    description: Counted against controllerFailureLimit.
                    type: integer
                  preemption:
                    description: Counted against maxPreemptionFailures.
                    type: integer
                type: object
                description: Failures so far, by budget.
              lastFailure:
                properties:
                  reason:
                    description: The kind of failure, such as Exception, Signal, OOMKilled or Evicted.
                    type: string
                  message:
                    description: What happened, with the end of the traceback if there is one.
                    type: string
                  rank:
                    type: integer
                    description: The rank that failed first. For a whole pod, its lowest rank.
                  pod:
                    type: string
                    description: Its pod.
                  node:
                    type: string
                    description: Its node.
                  attempt:
                    description: The attempt that failed, or the one before a start that failed.
                    type: integer
                  budget:
                    enum:
                    - worker
                    - controller
                    - preemption
                    type: string
                    description: The counter that it raised. Unset for an error that no retry can fix.
                  time:
                    format: date-time
                    type: string
                    description: When it was counted.
                required:
                - reason
                - message
                type: object
                description: The root cause of the latest failure.
              stall:
                properties:
                  reason:
                    description: NoProgress if it may only be busy; LeftEarly or CollectiveMismatch if
                      it cannot go on.
                    type: string
                  message:
                    description: Where that rank is, and what the others wait in.
                    type: string
                  since:
                    description: When any rank last made progress.
                    format: date-time
                    type: string
                  rank:
                    type: integer
                    description: The rank that the others wait for. Unset if none stands out.
                  pod:
                    type: string
                    description: Its pod.
                  node:
                    type: string
                    description: Its node.
                  stack:
                    type: string
                    description: The end of its main thread's stack, or of two ranks' that disagree.
                required:
                - reason
                - message
                - since
                type: object
                description: Which rank the others wait for, while no rank makes progress.
              history:
                items:
                  properties:
                    attempt:
                      description: Its number.
                      type: integer
                    workers:
                      description: Its world size.
                      type: integer
                    startTime:
                      description: When its workers were started.
                      format: date-time
                      type: string
                    resumedFrom:
                      type: string
                      description: The checkpoint that it found, or the newest kept file that it read.
                        Unset if neither.
                    endTime:
                      format: date-time
                      type: string
                      description: When it ended. Unset while it runs.
                    reason:
                      type: string
                      description: 'Why it ended: a failure''s reason, Finished, Aborted, Suspended, Resized,
                        Drained, GroupReplaced or Restored.'
                    message:
                      type: string
                      description: The same, in one short line.
                    rank:
                      type: integer
                      description: The rank that failed first.
                  required:
                  - attempt
                  - workers
                  - startTime
                  type: object
                type: array
                description: The first attempt and the latest nine, oldest first.
              restarts:
                additionalProperties:
                  type: integer
                type: object
                description: How often workers were stopped to be started again, by cause.
              recovery:
                properties:
                  count:
                    description: How often all workers have come back after a failure or a preemption.
                    type: integer
                  totalSeconds:
                    description: How long that took in all, from each fault to the next training step.
                    type: number
                  lastSeconds:
                    type: number
                    description: How long it took the last time.
                  since:
                    format: date-time
                    type: string
                    description: When the recovery that is under way began.
                type: object
                description: How long the workers have taken from a fault to their next step. Where steps
                  cannot be seen, it only tells of workers that are down.
              goodput:
                properties:
                  productiveSeconds:
                    description: The steps that the job has kept, times the median time of a step.
                    type: number
                  elapsedSeconds:
                    description: Time since the workers first ran, less each suspension and the wait for
                      pods after it.
                    type: number
                  lostSeconds:
                    description: The time of steps that a restart has repeated, or that were unsaved when
                      the job failed or was aborted.
                    type: number
                  unsavedSeconds:
                    description: The part of productiveSeconds since the program last saved.
                    type: number
                  waitingSeconds:
                    description: The part of productiveSeconds for which a slow rank has held up the others.
                    type: number
                  time:
                    description: When these figures were true. They are not rewritten just because time
                      passes.
                    format: date-time
                    type: string
                  rate:
                    type: number
                    description: 'Productive seconds in each second since: 0 while no steps are taken.
                      Unset while the clock stands still.'
                required:
                - time
                type: object
                description: How much of the job's time went into steps that it kept. Unset if no steps
                  can be seen.
              timeUse:
                properties:
                  stage:
                    enum:
                    - Queueing
                    - StartUp
                    - NoStepsSeen
                    - Training
                    - Recovery
                    - Suspended
                    - Shutdown
                    - Unrecorded
                    type: string
                    description: The stage that the job is in.
                  since:
                    description: When that began.
                    format: date-time
                    type: string
                  seconds:
                    additionalProperties:
                      type: number
                    description: The time of each stage until then.
                    type: object
                  saveSeconds:
                    description: The part of all Training for which saves have held up the steps.
                    type: number
                  away:
                    type: number
                    description: The share of the replica groups that are in Recovery while the others
                      train.
                  firstStepIn:
                    enum:
                    - Queueing
                    - StartUp
                    - NoStepsSeen
                    - Training
                    - Recovery
                    - Suspended
                    - Shutdown
                    - Unrecorded
                    type: string
                    description: The stage that still holds this attempt's first step, whose time is not
                      known yet.
                required:
                - stage
                - since
                type: object
                description: The stages that the job's time has gone into, from its creation to its end.
              progress:
                properties:
                  step:
                    description: The latest training step, as the framework or the optimizer numbers it.
                    type: integer
                  totalSteps:
                    type: integer
                    description: The step at which the present train() or fit() ends, if the framework
                      knows.
                  estimatedEndTime:
                    format: date-time
                    type: string
                    description: When it gets there, at this attempt's pace. Unset while the workers are
                      down.
                  savedStep:
                    type: integer
                    description: The step of the newest checkpoint, which may be in the pods alone.
                  durableStep:
                    type: integer
                    description: The step of the newest checkpoint that is whole in storage. Unset without
                      storage.
                type: object
                description: How far the training has come. Unset if no torch optimizer's steps can be
                  seen.
              standby:
                properties:
                  ready:
                    description: 'A restart would be warm: every worker and every spare pod has a process
                      that waits with the program''s libraries imported.'
                    type: boolean
                  memoryBytes:
                    description: What those processes hold, over all pods, to within a tenth.
                    type: integer
                  message:
                    type: string
                    description: Why restarts are cold.
                type: object
                description: Whether restarts are warm.
              warnings:
                items:
                  type: string
                type: array
                description: 'What may not work: a library''s untested version, a hook that does not fit
                  it, or a limit that the namespace has put on the pods.'
              reports:
                type: integer
                description: How many times the workers have called report().
              metrics:
                additionalProperties:
                  type: string
                type: object
                description: 'Rank 0''s latest report, and what Transformers or Lightning has logged:
                  a few seconds old, or more if many jobs report at once. It is final once the job has
                  ended. Long ones are cut.'
              loss:
                type: string
                description: The one of the metrics that seems to be the training loss, to five digits.
              runPath:
                type: string
                description: The run's directory, which ray.train.Result.from_path opens. For pvc://claim/dir,
                  mount the claim and give it dir under the mount.
              checkpoint:
                properties:
                  path:
                    description: Its directory or file.
                    type: string
                  step:
                    type: integer
                    description: Its step. Set only for the latest that Transformers or Lightning has
                      saved.
                  metrics:
                    additionalProperties:
                      type: string
                    description: What rank 0 reported with it, or had logged by then.
                    type: object
                  time:
                    format: date-time
                    type: string
                    description: When the operator learnt of it.
                required:
                - path
                type: object
                description: 'The latest committed checkpoint: the one that a restart resumes from.'
              bestCheckpoint:
                properties:
                  path:
                    description: Its directory or file.
                    type: string
                  step:
                    type: integer
                    description: Its step. Set only for the latest that Transformers or Lightning has
                      saved.
                  metrics:
                    additionalProperties:
                      type: string
                    description: What rank 0 reported with it, or had logged by then.
                    type: object
                  time:
                    format: date-time
                    type: string
                    description: When the operator learnt of it.
                required:
                - path
                type: object
                description: The best by checkpointConfig's score, or by the framework's own choice.
              workDirPath:
                type: string
                description: Where the program's working directory is kept.
              unsavedFiles:
                properties:
                  count:
                    description: How many files there are.
                    type: integer
                  size:
                    description: Their bytes.
                    type: integer
                  paths:
                    description: The largest few, relative to the working directory.
                    items:
                      type: string
                    type: array
                type: object
                description: What the program has written that is only in its pods, and will be lost with
                  them.
              lostFiles:
                properties:
                  count:
                    description: How many files there are.
                    type: integer
                  size:
                    description: Their bytes.
                    type: integer
                  paths:
                    description: The largest few, relative to the working directory.
                    items:
                      type: string
                    type: array
                type: object
                description: What it wrote that has been lost so.
              returnValue:
                description: What rank 0's function returned, if it is small.
                x-kubernetes-preserve-unknown-fields: true
              startTime:
                format: date-time
                type: string
                description: When the workers were first started.
              completionTime:
                format: date-time
                type: string
                description: When the job ended.
              observedGeneration:
                description: The metadata.generation that this status reflects; -1 until the operator
                  has seen the job.
                type: integer
                default: -1
              conditions:
                description: Done is the one to wait for. Ready, Reconciling and Stalled serve Helm and
                  Flux.
                items:
                  properties:
                    type:
                      description: Running, Suspended, Succeeded, Failed, Done, Ready, Reconciling or
                        Stalled.
                      type: string
                    status:
                      description: Whether it holds.
                      enum:
                      - 'True'
                      - 'False'
                      type: string
                    reason:
                      description: Why, in one word.
                      type: string
                    message:
                      description: Why, in a sentence.
                      type: string
                    lastTransitionTime:
                      description: When status last changed.
                      format: date-time
                      type: string
                  required:
                  - type
                  - status
                  - reason
                  - lastTransitionTime
                  type: object
                type: array
                x-kubernetes-list-type: map
                x-kubernetes-list-map-keys:
                - type
              controller:
                properties:
                  version:
                    description: The format of this status.
                    type: integer
                  phase:
                    description: Where the worker group is in its life.
                    enum:
                    - Down
                    - Selecting
                    - Placing
                    - Launching
                    - Training
                    - Draining
                    - Stopping
                    - Stopped
                    - Closing
                    - Aborting
                    - Releasing
                    type: string
                  since:
                    format: date-time
                    type: string
                    description: When that phase began.
                  pods:
                    description: The pods that should exist.
                    properties:
                      count:
                        description: How many slots there are.
                        type: integer
                      revision:
                        description: A hash of all that the pods were made from.
                        type: string
                      agent:
                        type: string
                        description: A hash of the agent that they run. The first release noted none.
                      labelSelector:
                        additionalProperties:
                          type: string
                        type: object
                        description: A callback's replacement for scalingConfig.labelSelector.
                      baseSerial:
                        description: The serial of every slot that is not in replacements.
                        type: integer
                      replacements:
                        additionalProperties:
                          type: string
                        description: The ids of pods that replaced another or were added, by slot.
                        type: object
                      spares:
                        description: The ids of the spare pods, and of those to grow into.
                        items:
                          type: string
                        type: array
                      lastSerial:
                        description: The highest serial given out.
                        type: integer
                      seenSerial:
                        description: Pods up to this serial have existed, so one that is missing is lost.
                        type: integer
                      groupSize:
                        type: integer
                        description: How many of them queued together, in a queue that counts them. Any
                          others queue alone.
                      requeues:
                        type: integer
                        description: How often the job has left that queue, to join it anew.
                    type: object
                  podDefaults:
                    properties:
                      template:
                        description: Those about queueing and about the workers' user, as a PodTemplateSpec.
                        type: object
                        x-kubernetes-preserve-unknown-fields: true
                      restricted:
                        description: They let the default image run under the restricted Pod Security
                          level.
                        type: boolean
                      digest:
                        type: string
                        description: Of the other defaults, so that a change of those replaces pods that
                          have not started.
                    type: object
                    description: The administrator's defaults that are fixed at the first start.
                  defaultStorage:
                    type: string
                    description: The runtime's or the cluster's storage, if the job took it, fixed at
                      the first start.
                  gpuDefaults:
                    properties:
                      cpu:
                        description: The cores requested for each GPU.
                        type: string
                      memory:
                        description: The memory requested for each GPU.
                        type: string
                      deviceClass:
                        type: string
                        description: The DeviceClass that serves useGpu in place of a resource.
                    required:
                    - cpu
                    - memory
                    type: object
                    description: The cluster's defaults for GPU workers, which are fixed at the first
                      start.
                  commitSource:
                    type: string
                    description: A hash of what status.commit was found from.
                  packagesSource:
                    type: string
                    description: The same for status.packages.
                  storagePod:
                    type: object
                    x-kubernetes-preserve-unknown-fields: true
                    description: The pod with which a user can reach this spec's storage.
                  operator:
                    type: object
                    x-kubernetes-preserve-unknown-fields: true
                    description: The operator's release and settings, if `trainshed doctor` has made the
                      request.
                  fileHolders:
                    items:
                      type: string
                    type: array
                    description: The pods that hold the unsaved files.
                  inheritedFrom:
                    type: string
                    description: Whose run the job has taken over, until it has trained in it.
                  trained:
                    type: boolean
                    description: It has trained in a run that it took over.
                  replicas:
                    properties:
                      podsPerGroup:
                        description: How many slots a group has.
                        type: integer
                      firstAttempt:
                        description: The attempt that started all groups.
                        type: integer
                      attempts:
                        additionalProperties:
                          type: integer
                        description: The attempt of each group that has been replaced since.
                        type: object
                      repairs:
                        additionalProperties:
                          properties:
                            phase:
                              enum:
                              - Leaving
                              - Stopping
                              - Stopped
                              - Placing
                              - Healing
                              type: string
                              description: How far the group's replacement has come.
                            since:
                              description: When that phase began.
                              format: date-time
                              type: string
                            hung:
                              description: The group is stopped for hangTimeoutS.
                              type: boolean
                            setbacks:
                              description: Failed starts in a row, which set the back-off.
                              type: integer
                            setback:
                              type: string
                              description: What the latest was.
                            notBefore:
                              format: date-time
                              type: string
                              description: When the back-off ends.
                            partialSince:
                              format: date-time
                              type: string
                              description: Since when some of the group's pods have a node, and others
                                find none.
                          required:
                          - phase
                          - since
                          type: object
                        description: The groups that are being replaced.
                        type: object
                      outage:
                        properties:
                          budget:
                            description: The counter that it raised.
                            type: string
                          until:
                            description: Other groups that fail by then, and in that way, are part of
                              it.
                            format: date-time
                            type: string
                        required:
                        - budget
                        - until
                        type: object
                        description: The failure that was counted last, while more groups may be found
                          to share it.
                      rejoinedAt:
                        format: date-time
                        type: string
                        description: When a replaced group last caught up. The others may have waited
                          for it until then.
                      lighthousePod:
                        description: The pod whose agent runs the lighthouse.
                        type: string
                      lighthouseTerm:
                        description: Rises whenever the lighthouse moves. At most one more than status.attempt.
                        type: integer
                      hooked:
                        description: The group that the pending hooks are about.
                        type: integer
                    required:
                    - podsPerGroup
                    - firstAttempt
                    - lighthousePod
                    - lighthouseTerm
                    type: object
                    description: The replica groups of the latest attempt, if it had any.
                  hooks:
                    description: Callback hooks that are owed.
                    properties:
                      sequence:
                        description: How many transitions have owed hooks.
                        type: integer
                      pending:
                        description: The hooks not yet known to have run, in order.
                        items:
                          type: string
                        type: array
                      previousState:
                        enum:
                        - Initializing
                        - Scheduling
                        - Rescheduling
                        - Running
                        - Preempting
                        - Restarting
                        - Resizing
                        - Suspended
                        - ShuttingDown
                        - Finished
                        - Errored
                        - Aborted
                        type: string
                        description: The state before that transition.
                      blockStarted:
                        format: date-time
                        type: string
                        description: When the group's latest start or shutdown began.
                    type: object
                  setbacks:
                    description: Refusals and failed starts in a row, which set the back-off.
                    type: integer
                  notBefore:
                    format: date-time
                    type: string
                    description: When the back-off ends.
                  checks:
                    additionalProperties:
                      description: The latest check of pods that have yet to start their workers.
                      properties:
                        cause:
                          description: Why it is made.
                          type: string
                        tries:
                          description: How many checks these pods and those that they replaced have begun.
                          type: integer
                        pods:
                          description: A hash of the pods' names.
                          type: integer
                        started:
                          description: When it began.
                          format: date-time
                          type: string
                        round:
                          type: integer
                          description: The round that is under way. Unset once the check has ended.
                        since:
                          description: When that round began.
                          format: date-time
                          type: string
                        busy:
                          description: The slots whose pods were storing files, and so may have slow links.
                          items:
                            type: integer
                          type: array
                      required:
                      - cause
                      - tries
                      - pods
                      - started
                      - since
                      type: object
                    type: object
                    description: The checks before the next start, of the job or of replica groups.
                  checkedNodes:
                    type: integer
                    description: A hash of the nodes that the latest start with checkNodes had.
                  barredNodes:
                    items:
                      type: string
                    type: array
                    description: The nodes on which a device has miscalculated. No worker starts there.
                  nodesToLeave:
                    additionalProperties:
                      type: string
                    type: object
                    description: Nodes that have failed a check and must serve for one start, each with
                      the reason.
                  sparesNotBefore:
                    format: date-time
                    type: string
                    description: When to try again after a spare pod failed or was refused.
                  sparesSetback:
                    type: string
                    description: What happened to it.
                  slowWait:
                    properties:
                      seconds:
                        description: How much longer the job's steps have taken for its slow ranks.
                        type: number
                      counted:
                        type: integer
                        description: The steps of this attempt that this covers. Unset while no rank is
                          slow.
                    type: object
                    description: How long the job has waited for slow ranks.
                  slowMoves:
                    items:
                      properties:
                        rank:
                          description: The slow rank.
                          type: integer
                        node:
                          description: The node that the job has left for it, or is leaving.
                          type: string
                        followed:
                          description: The rank was slow on another node too.
                          type: boolean
                      required:
                      - rank
                      - node
                      type: object
                    type: array
                    description: The nodes that it has left for them.
                  gatheringSince:
                    format: date-time
                    type: string
                    description: Since when there are enough pods to start or to grow, while more may
                      come.
                  mostPods:
                    type: integer
                    description: The most pods that the spec allowed when this attempt began.
                  growth:
                    description: The latest times that the job set out to grow.
                    properties:
                      checkpoint:
                        description: A hash of the checkpoint that it had the last time.
                        type: integer
                      streak:
                        description: How often in a row it had that one.
                        type: integer
                    type: object
                  partialSince:
                    format: date-time
                    type: string
                    description: Since when a job that had no time limit holds part of the pods that it
                      needs.
                  unfittedSince:
                    format: date-time
                    type: string
                    description: Since when a pod finds no room away from the avoided nodes.
                  asideSince:
                    format: date-time
                    type: string
                    description: Since when the job leaves free room to another.
                  gaveWayTo:
                    description: The uids of the jobs that it has been charged for giving way to, since
                      it last started.
                    items:
                      type: string
                    type: array
                  activeSince:
                    format: date-time
                    type: string
                    description: When the job was first seen or last resumed, for activeDeadlineSeconds.
                  launchedAt:
                    format: date-time
                    type: string
                    description: When this attempt began.
                  announced:
                    description: This attempt was drained, so workers that merely stopped have not failed.
                    type: boolean
                  pressedSince:
                    format: date-time
                    type: string
                    description: Since when that drain cannot wait for a distant checkpoint, as after
                      an eviction.
                  overran:
                    description: That drain ran out of time before a checkpoint.
                    type: boolean
                  hung:
                    description: This attempt is stopped for hangTimeoutS.
                    type: boolean
                  failedStarts:
                    properties:
                      count:
                        description: How many tries in a row have failed.
                        type: integer
                      serial:
                        description: Pods up to this serial belong to those tries.
                        type: integer
                      node:
                        type: string
                        description: Where the latest failed.
                    required:
                    - count
                    - serial
                    type: object
                    description: The tries that have failed since workers last started.
                  stuck:
                    properties:
                      pod:
                        description: A pod that its node cannot start.
                        type: string
                      since:
                        description: When that was first seen.
                        format: date-time
                        type: string
                    required:
                    - pod
                    - since
                    type: object
                    description: The pod whose failure to start is being timed.
                  streak:
                    description: The latest worker failures that were alike.
                    properties:
                      error:
                        description: A hash of the error and of the checkpoint that the attempt left.
                        type: integer
                      errors:
                        description: How often in a row that has come.
                        type: integer
                      node:
                        type: string
                        description: Where the latest began, if that may have been its cause.
                      rank:
                        type: integer
                        description: The rank of the first that began there.
                      strikes:
                        description: How many in a row began there.
                        type: integer
                    type: object
                  suspicion:
                    properties:
                      reason:
                        description: The latest ground for it.
                        type: string
                      nodes:
                        description: The nodes in doubt. Empty if it may be any of them, or a link.
                        items:
                          type: string
                        type: array
                    required:
                    - reason
                    type: object
                    description: Why the pods are to be tested before the next attempt.
                  moves:
                    properties:
                      count:
                        description: How many have followed closely on each other.
                        type: integer
                      time:
                        description: When the latest began.
                        format: date-time
                        type: string
                    required:
                    - count
                    - time
                    type: object
                    description: The latest drains that took the job off a node.
                  suspending:
                    description: The pods are being released for Suspended.
                    type: boolean
                  ending:
                    enum:
                    - Initializing
                    - Scheduling
                    - Rescheduling
                    - Running
                    - Preempting
                    - Restarting
                    - Resizing
                    - Suspended
                    - ShuttingDown
                    - Finished
                    - Errored
                    - Aborted
                    type: string
                    description: The terminal state that the job is bound for.
                  progressWritten:
                    format: date-time
                    type: string
                    description: When the run's progress was last written.
                  scriptLimits:
                    additionalProperties:
                      type: integer
                    type: object
                    description: A driver script's own FailureConfig, which applies where the spec is
                      silent.
                  ledger:
                    properties:
                      unseen:
                        properties:
                          productiveSeconds:
                            description: The steps that the job has kept, times the median time of a step.
                            type: number
                          elapsedSeconds:
                            description: Time since the workers first ran, less each suspension and the
                              wait for pods after it.
                            type: number
                          lostSeconds:
                            description: The time of steps that a restart has repeated, or that were unsaved
                              when the job failed or was aborted.
                            type: number
                          unsavedSeconds:
                            description: The part of productiveSeconds since the program last saved.
                            type: number
                          waitingSeconds:
                            description: The part of productiveSeconds for which a slow rank has held
                              up the others.
                            type: number
                          time:
                            description: When these figures were true. They are not rewritten just because
                              time passes.
                            format: date-time
                            type: string
                          rate:
                            type: number
                            description: 'Productive seconds in each second since: 0 while no steps are
                              taken. Unset while the clock stands still.'
                        required:
                        - time
                        type: object
                        description: The job's clock, for as long as no steps can be seen.
                      loops:
                        description: The latest training calls, or runs of one optimizer's steps, oldest
                          first.
                        items:
                          properties:
                            key:
                              description: Hashes of the program's name and arguments, and the loop's
                                number in that program.
                              type: string
                            attempt:
                              description: The latest attempt that ran it.
                              type: integer
                            start:
                              description: The step from which that attempt began.
                              type: integer
                            weights:
                              type: string
                              description: A hash of the weights that it loaded.
                            step:
                              description: The latest step.
                              type: integer
                            saved:
                              description: The step of the latest save.
                              type: integer
                            stepSeconds:
                              description: The time of a step.
                              type: number
                          required:
                          - key
                          - attempt
                          - start
                          - step
                          - saved
                          - stepSeconds
                          type: object
                        type: array
                      count:
                        description: The steps that have been booked of the last loop's attempt.
                        type: integer
                      seconds:
                        description: Their time.
                        type: number
                      saveSeconds:
                        description: The time of that attempt's saves that has been booked.
                        type: number
                      offset:
                        description: What turns the numbers of the last loop's steps into the run's.
                        type: integer
                      steppedAt:
                        format: date-time
                        type: string
                        description: When the latest step was taken.
                      byReports:
                        type: boolean
                        description: The program has no optimizer, so its reports stand in for steps.
                      hidden:
                        type: boolean
                        description: A CUDA graph takes the steps, unseen.
                      fault:
                        properties:
                          time:
                            description: When it struck.
                            format: date-time
                            type: string
                          attempt:
                            description: The latest attempt at that time.
                            type: integer
                        required:
                        - time
                        - attempt
                        type: object
                        description: The fault that no step has followed yet.
                    type: object
                    description: The steps that have been counted.
                  startSeconds:
                    description: Time taken by the worker group's successful starts.
                    type: number
                  shutdownSeconds:
                    description: Time taken by its shutdowns.
                    type: number
                type: object
                description: The controller's internal state. Not for programs to read.
            type: object
            default: {}
            x-kubernetes-map-type: atomic
        x-kubernetes-validations:
        - rule: size(self.metadata.name) <= 63
          message: 'shorten metadata.name to 63 characters: it becomes a label on the pods'
        - rule: '(oldSelf.?status.?attempt.orValue(0) == 0 && !oldSelf.?status.?completionTime.hasValue())
            || (has(self.spec.runtimeRef) ? has(oldSelf.spec.runtimeRef) && self.spec.runtimeRef == oldSelf.spec.runtimeRef
            : !(has(oldSelf.spec.runtimeRef)))'
          message: 'cannot be changed once the job has started or ended: delete the job and apply it anew'
          fieldPath: .spec.runtimeRef
        - rule: '(oldSelf.?status.?attempt.orValue(0) == 0 && !oldSelf.?status.?completionTime.hasValue())
            || oldSelf.?status.?state.orValue('''') == ''Suspended'' || (has(self.spec.image) ? has(oldSelf.spec.image)
            && self.spec.image == oldSelf.spec.image : !(has(oldSelf.spec.image)))'
          message: 'cannot be changed once the job has started or ended: delete the job and apply it anew
            or, if it has not ended, set suspend and wait until it is Suspended'
          fieldPath: .spec.image
        - rule: '(oldSelf.?status.?attempt.orValue(0) == 0 && !oldSelf.?status.?completionTime.hasValue())
            || oldSelf.?status.?state.orValue('''') == ''Suspended'' || (has(self.spec.trainLoopPerWorker)
            ? has(oldSelf.spec.trainLoopPerWorker) && self.spec.trainLoopPerWorker == oldSelf.spec.trainLoopPerWorker
            : !(has(oldSelf.spec.trainLoopPerWorker)))'
          message: 'cannot be changed once the job has started or ended: delete the job and apply it anew
            or, if it has not ended, set suspend and wait until it is Suspended'
          fieldPath: .spec.trainLoopPerWorker
        - rule: '(oldSelf.?status.?attempt.orValue(0) == 0 && !oldSelf.?status.?completionTime.hasValue())
            || oldSelf.?status.?state.orValue('''') == ''Suspended'' || (has(self.spec.command) ? has(oldSelf.spec.command)
            && self.spec.command == oldSelf.spec.command : !(has(oldSelf.spec.command)))'
          message: 'cannot be changed once the job has started or ended: delete the job and apply it anew
            or, if it has not ended, set suspend and wait until it is Suspended'
          fieldPath: .spec.command
        - rule: '(oldSelf.?status.?attempt.orValue(0) == 0 && !oldSelf.?status.?completionTime.hasValue())
            || oldSelf.?status.?state.orValue('''') == ''Suspended'' || (has(self.spec.launch) ? has(oldSelf.spec.launch)
            && self.spec.launch == oldSelf.spec.launch : !(has(oldSelf.spec.launch)))'
          message: 'cannot be changed once the job has started or ended: delete the job and apply it anew
            or, if it has not ended, set suspend and wait until it is Suspended'
          fieldPath: .spec.launch
        - rule: '(oldSelf.?status.?attempt.orValue(0) == 0 && !oldSelf.?status.?completionTime.hasValue())
            || oldSelf.?status.?state.orValue('''') == ''Suspended'' || (has(self.spec.trainLoopConfig)
            ? has(oldSelf.spec.trainLoopConfig) && self.spec.trainLoopConfig == oldSelf.spec.trainLoopConfig
            : !(has(oldSelf.spec.trainLoopConfig)))'
          message: 'cannot be changed once the job has started or ended: delete the job and apply it anew
            or, if it has not ended, set suspend and wait until it is Suspended'
          fieldPath: .spec.trainLoopConfig
        - rule: '(oldSelf.?status.?attempt.orValue(0) == 0 && !oldSelf.?status.?completionTime.hasValue())
            || oldSelf.?status.?state.orValue('''') == ''Suspended'' || (has(self.spec.files) ? has(oldSelf.spec.files)
            && self.spec.files == oldSelf.spec.files : !(has(oldSelf.spec.files)))'
          message: 'cannot be changed once the job has started or ended: delete the job and apply it anew
            or, if it has not ended, set suspend and wait until it is Suspended'
          fieldPath: .spec.files
        - rule: '(oldSelf.?status.?attempt.orValue(0) == 0 && !oldSelf.?status.?completionTime.hasValue())
            || oldSelf.?status.?state.orValue('''') == ''Suspended'' || (has(self.spec.code) ? has(oldSelf.spec.code)
            && self.spec.code == oldSelf.spec.code : !(has(oldSelf.spec.code)))'
          message: 'cannot be changed once the job has started or ended: delete the job and apply it anew
            or, if it has not ended, set suspend and wait until it is Suspended'
          fieldPath: .spec.code
        - rule: '(oldSelf.?status.?attempt.orValue(0) == 0 && !oldSelf.?status.?completionTime.hasValue())
            || oldSelf.?status.?state.orValue('''') == ''Suspended'' || (has(self.spec.dependencies) ?
            has(oldSelf.spec.dependencies) && self.spec.dependencies == oldSelf.spec.dependencies : !(has(oldSelf.spec.dependencies)))'
          message: 'cannot be changed once the job has started or ended: delete the job and apply it anew
            or, if it has not ended, set suspend and wait until it is Suspended'
          fieldPath: .spec.dependencies
        - rule: '(oldSelf.?status.?attempt.orValue(0) == 0 && !oldSelf.?status.?completionTime.hasValue())
            || oldSelf.?status.?state.orValue('''') == ''Suspended'' || (has(self.spec.env) ? has(oldSelf.spec.env)
            && self.spec.env == oldSelf.spec.env : !(has(oldSelf.spec.env)))'
          message: 'cannot be changed once the job has started or ended: delete the job and apply it anew
            or, if it has not ended, set suspend and wait until it is Suspended'
          fieldPath: .spec.env
        - rule: '(oldSelf.?status.?attempt.orValue(0) == 0 && !oldSelf.?status.?completionTime.hasValue())
            || oldSelf.?status.?state.orValue('''') == ''Suspended'' || (has(self.spec.scalingConfig)
            && has(self.spec.scalingConfig.elasticResizeMonitorIntervalS) ? has(oldSelf.spec.scalingConfig)
            && has(oldSelf.spec.scalingConfig.elasticResizeMonitorIntervalS) && self.spec.scalingConfig.elasticResizeMonitorIntervalS
            == oldSelf.spec.scalingConfig.elasticResizeMonitorIntervalS : !(has(oldSelf.spec.scalingConfig)
            && has(oldSelf.spec.scalingConfig.elasticResizeMonitorIntervalS)))'
          message: 'cannot be changed once the job has started or ended: delete the job and apply it anew
            or, if it has not ended, set suspend and wait until it is Suspended'
          fieldPath: .spec.scalingConfig.elasticResizeMonitorIntervalS
        - rule: '(oldSelf.?status.?attempt.orValue(0) == 0 && !oldSelf.?status.?completionTime.hasValue())
            || oldSelf.?status.?state.orValue('''') == ''Suspended'' || (has(self.spec.scalingConfig)
            && has(self.spec.scalingConfig.workersPerPod) ? has(oldSelf.spec.scalingConfig) && has(oldSelf.spec.scalingConfig.workersPerPod)
            && self.spec.scalingConfig.workersPerPod == oldSelf.spec.scalingConfig.workersPerPod : !(has(oldSelf.spec.scalingConfig)
            && has(oldSelf.spec.scalingConfig.workersPerPod)))'
          message: 'cannot be changed once the job has started or ended: delete the job and apply it anew
            or, if it has not ended, set suspend and wait until it is Suspended'
          fieldPath: .spec.scalingConfig.workersPerPod
        - rule: '(oldSelf.?status.?attempt.orValue(0) == 0 && !oldSelf.?status.?completionTime.hasValue())
            || oldSelf.?status.?state.orValue('''') == ''Suspended'' || (has(self.spec.scalingConfig)
            && has(self.spec.scalingConfig.useGpu) ? has(oldSelf.spec.scalingConfig) && has(oldSelf.spec.scalingConfig.useGpu)
            && self.spec.scalingConfig.useGpu == oldSelf.spec.scalingConfig.useGpu : !(has(oldSelf.spec.scalingConfig)
            && has(oldSelf.spec.scalingConfig.useGpu)))'
          message: 'cannot be changed once the job has started or ended: delete the job and apply it anew
            or, if it has not ended, set suspend and wait until it is Suspended'
          fieldPath: .spec.scalingConfig.useGpu
        - rule: '(oldSelf.?status.?attempt.orValue(0) == 0 && !oldSelf.?status.?completionTime.hasValue())
            || oldSelf.?status.?state.orValue('''') == ''Suspended'' || (has(self.spec.scalingConfig)
            && has(self.spec.scalingConfig.gpuDeviceClass) ? has(oldSelf.spec.scalingConfig) && has(oldSelf.spec.scalingConfig.gpuDeviceClass)
            && self.spec.scalingConfig.gpuDeviceClass == oldSelf.spec.scalingConfig.gpuDeviceClass : !(has(oldSelf.spec.scalingConfig)
            && has(oldSelf.spec.scalingConfig.gpuDeviceClass)))'
          message: 'cannot be changed once the job has started or ended: delete the job and apply it anew
            or, if it has not ended, set suspend and wait until it is Suspended'
          fieldPath: .spec.scalingConfig.gpuDeviceClass
        - rule: '(oldSelf.?status.?attempt.orValue(0) == 0 && !oldSelf.?status.?completionTime.hasValue())
            || oldSelf.?status.?state.orValue('''') == ''Suspended'' || (has(self.spec.scalingConfig)
            && has(self.spec.scalingConfig.resourcesPerWorker) ? has(oldSelf.spec.scalingConfig) && has(oldSelf.spec.scalingConfig.resourcesPerWorker)
            && self.spec.scalingConfig.resourcesPerWorker == oldSelf.spec.scalingConfig.resourcesPerWorker
            : !(has(oldSelf.spec.scalingConfig) && has(oldSelf.spec.scalingConfig.resourcesPerWorker)))'
          message: 'cannot be changed once the job has started or ended: delete the job and apply it anew
            or, if it has not ended, set suspend and wait until it is Suspended'
          fieldPath: .spec.scalingConfig.resourcesPerWorker
        - rule: '(oldSelf.?status.?attempt.orValue(0) == 0 && !oldSelf.?status.?completionTime.hasValue())
            || oldSelf.?status.?state.orValue('''') == ''Suspended'' || (has(self.spec.scalingConfig)
            && has(self.spec.scalingConfig.acceleratorType) ? has(oldSelf.spec.scalingConfig) && has(oldSelf.spec.scalingConfig.acceleratorType)
            && self.spec.scalingConfig.acceleratorType == oldSelf.spec.scalingConfig.acceleratorType :
            !(has(oldSelf.spec.scalingConfig) && has(oldSelf.spec.scalingConfig.acceleratorType)))'
          message: 'cannot be changed once the job has started or ended: delete the job and apply it anew
            or, if it has not ended, set suspend and wait until it is Suspended'
          fieldPath: .spec.scalingConfig.acceleratorType
        - rule: '(oldSelf.?status.?attempt.orValue(0) == 0 && !oldSelf.?status.?completionTime.hasValue())
            || oldSelf.?status.?state.orValue('''') == ''Suspended'' || (has(self.spec.scalingConfig)
            && has(self.spec.scalingConfig.placementStrategy) ? has(oldSelf.spec.scalingConfig) && has(oldSelf.spec.scalingConfig.placementStrategy)
            && self.spec.scalingConfig.placementStrategy == oldSelf.spec.scalingConfig.placementStrategy
            : !(has(oldSelf.spec.scalingConfig) && has(oldSelf.spec.scalingConfig.placementStrategy)))'
          message: 'cannot be changed once the job has started or ended: delete the job and apply it anew
            or, if it has not ended, set suspend and wait until it is Suspended'
          fieldPath: .spec.scalingConfig.placementStrategy
        - rule: '(oldSelf.?status.?attempt.orValue(0) == 0 && !oldSelf.?status.?completionTime.hasValue())
            || oldSelf.?status.?state.orValue('''') == ''Suspended'' || (has(self.spec.scalingConfig)
            && has(self.spec.scalingConfig.labelSelector) ? has(oldSelf.spec.scalingConfig) && has(oldSelf.spec.scalingConfig.labelSelector)
            && self.spec.scalingConfig.labelSelector == oldSelf.spec.scalingConfig.labelSelector : !(has(oldSelf.spec.scalingConfig)
            && has(oldSelf.spec.scalingConfig.labelSelector)))'
          message: 'cannot be changed once the job has started or ended: delete the job and apply it anew
            or, if it has not ended, set suspend and wait until it is Suspended'
          fieldPath: .spec.scalingConfig.labelSelector
        - rule: '(oldSelf.?status.?attempt.orValue(0) == 0 && !oldSelf.?status.?completionTime.hasValue())
            || oldSelf.?status.?state.orValue('''') == ''Suspended'' || (has(self.spec.backendConfig)
            ? has(oldSelf.spec.backendConfig) && self.spec.backendConfig == oldSelf.spec.backendConfig
            : !(has(oldSelf.spec.backendConfig)))'
          message: 'cannot be changed once the job has started or ended: delete the job and apply it anew
            or, if it has not ended, set suspend and wait until it is Suspended'
          fieldPath: .spec.backendConfig
        - rule: '(oldSelf.?status.?attempt.orValue(0) == 0 && !oldSelf.?status.?completionTime.hasValue())
            || oldSelf.?status.?state.orValue('''') == ''Suspended'' || (has(self.spec.datasets) ? has(oldSelf.spec.datasets)
            && self.spec.datasets == oldSelf.spec.datasets : !(has(oldSelf.spec.datasets)))'
          message: 'cannot be changed once the job has started or ended: delete the job and apply it anew
            or, if it has not ended, set suspend and wait until it is Suspended'
          fieldPath: .spec.datasets
        - rule: '(oldSelf.?status.?attempt.orValue(0) == 0 && !oldSelf.?status.?completionTime.hasValue())
            || oldSelf.?status.?state.orValue('''') == ''Suspended'' || (has(self.spec.datasetConfig)
            ? has(oldSelf.spec.datasetConfig) && self.spec.datasetConfig == oldSelf.spec.datasetConfig
            : !(has(oldSelf.spec.datasetConfig)))'
          message: 'cannot be changed once the job has started or ended: delete the job and apply it anew
            or, if it has not ended, set suspend and wait until it is Suspended'
          fieldPath: .spec.datasetConfig
        - rule: '(oldSelf.?status.?attempt.orValue(0) == 0 && !oldSelf.?status.?completionTime.hasValue())
            || oldSelf.?status.?state.orValue('''') == ''Suspended'' || (has(self.spec.startRay) ? has(oldSelf.spec.startRay)
            && self.spec.startRay == oldSelf.spec.startRay : !(has(oldSelf.spec.startRay)))'
          message: 'cannot be changed once the job has started or ended: delete the job and apply it anew
            or, if it has not ended, set suspend and wait until it is Suspended'
          fieldPath: .spec.startRay
        - rule: '(has(self.spec.runConfig) && has(self.spec.runConfig.name) ? has(oldSelf.spec.runConfig)
            && has(oldSelf.spec.runConfig.name) && self.spec.runConfig.name == oldSelf.spec.runConfig.name
            : !(has(oldSelf.spec.runConfig) && has(oldSelf.spec.runConfig.name)))'
          message: 'can never be changed: delete the job and apply it anew'
          fieldPath: .spec.runConfig.name
        - rule: '(has(self.spec.runConfig) && has(self.spec.runConfig.storagePath) ? has(oldSelf.spec.runConfig)
            && has(oldSelf.spec.runConfig.storagePath) && self.spec.runConfig.storagePath == oldSelf.spec.runConfig.storagePath
            : !(has(oldSelf.spec.runConfig) && has(oldSelf.spec.runConfig.storagePath)))'
          message: 'can never be changed: delete the job and apply it anew'
          fieldPath: .spec.runConfig.storagePath
        - rule: '(oldSelf.?status.?attempt.orValue(0) == 0 && !oldSelf.?status.?completionTime.hasValue())
            || oldSelf.?status.?state.orValue('''') == ''Suspended'' || (has(self.spec.runConfig) && has(self.spec.runConfig.keepPaths)
            ? has(oldSelf.spec.runConfig) && has(oldSelf.spec.runConfig.keepPaths) && self.spec.runConfig.keepPaths
            == oldSelf.spec.runConfig.keepPaths : !(has(oldSelf.spec.runConfig) && has(oldSelf.spec.runConfig.keepPaths)))'
          message: 'cannot be changed once the job has started or ended: delete the job and apply it anew
            or, if it has not ended, set suspend and wait until it is Suspended'
          fieldPath: .spec.runConfig.keepPaths
        - rule: '(oldSelf.?status.?attempt.orValue(0) == 0 && !oldSelf.?status.?completionTime.hasValue())
            || oldSelf.?status.?state.orValue('''') == ''Suspended'' || (has(self.spec.runConfig) && has(self.spec.runConfig.checkpointConfig)
            ? has(oldSelf.spec.runConfig) && has(oldSelf.spec.runConfig.checkpointConfig) && self.spec.runConfig.checkpointConfig
            == oldSelf.spec.runConfig.checkpointConfig : !(has(oldSelf.spec.runConfig) && has(oldSelf.spec.runConfig.checkpointConfig)))'
          message: 'cannot be changed once the job has started or ended: delete the job and apply it anew
            or, if it has not ended, set suspend and wait until it is Suspended'
          fieldPath: .spec.runConfig.checkpointConfig
        - rule: '(oldSelf.?status.?attempt.orValue(0) == 0 && !oldSelf.?status.?completionTime.hasValue())
            || oldSelf.?status.?state.orValue('''') == ''Suspended'' || (has(self.spec.runConfig) && has(self.spec.runConfig.callbacks)
            ? has(oldSelf.spec.runConfig) && has(oldSelf.spec.runConfig.callbacks) && self.spec.runConfig.callbacks
            == oldSelf.spec.runConfig.callbacks : !(has(oldSelf.spec.runConfig) && has(oldSelf.spec.runConfig.callbacks)))'
          message: 'cannot be changed once the job has started or ended: delete the job and apply it anew
            or, if it has not ended, set suspend and wait until it is Suspended'
          fieldPath: .spec.runConfig.callbacks
        - rule: '(oldSelf.?status.?attempt.orValue(0) == 0 && !oldSelf.?status.?completionTime.hasValue())
            || oldSelf.?status.?state.orValue('''') == ''Suspended'' || (has(self.spec.runConfig) && has(self.spec.runConfig.adapters)
            ? has(oldSelf.spec.runConfig) && has(oldSelf.spec.runConfig.adapters) && self.spec.runConfig.adapters
            == oldSelf.spec.runConfig.adapters : !(has(oldSelf.spec.runConfig) && has(oldSelf.spec.runConfig.adapters)))'
          message: 'cannot be changed once the job has started or ended: delete the job and apply it anew
            or, if it has not ended, set suspend and wait until it is Suspended'
          fieldPath: .spec.runConfig.adapters
        - rule: '(oldSelf.?status.?attempt.orValue(0) == 0 && !oldSelf.?status.?completionTime.hasValue())
            || oldSelf.?status.?state.orValue('''') == ''Suspended'' || (has(self.spec.podTemplate) ?
            has(oldSelf.spec.podTemplate) && self.spec.podTemplate == oldSelf.spec.podTemplate : !(has(oldSelf.spec.podTemplate)))'
          message: 'cannot be changed once the job has started or ended: delete the job and apply it anew
            or, if it has not ended, set suspend and wait until it is Suspended'
          fieldPath: .spec.podTemplate
    subresources:
      status: {}
