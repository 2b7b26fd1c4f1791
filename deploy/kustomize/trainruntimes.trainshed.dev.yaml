# Generated from operator/trainshed_operator by `make generate`. Do not edit.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: trainruntimes.trainshed.dev
spec:
  group: trainshed.dev
  scope: Namespaced
  names:
    kind: TrainRuntime
    listKind: TrainRuntimeList
    plural: trainruntimes
    singular: trainruntime
  versions:
  - name: v1alpha1
    served: true
    storage: true
    additionalPrinterColumns:
    - name: Default
      type: boolean
      jsonPath: .spec.default
    - name: Image
      type: string
      jsonPath: .spec.image
    - name: Storage
      type: string
      jsonPath: .spec.storagePath
    - name: Queue
      type: string
      jsonPath: .spec.queue
    - name: Age
      type: date
      jsonPath: .metadata.creationTimestamp
    schema:
      openAPIV3Schema:
        description: An image, storage and pod settings for its namespace's TrainJobs.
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
            description: What a job gets where its own spec is silent.
            properties:
              default:
                type: boolean
                description: Jobs that name no runtime get this one. A namespace's default wins over the
                  cluster's.
              image:
                maxLength: 1024
                minLength: 1
                type: string
                description: The workers' image.
              storagePath:
                maxLength: 1024
                minLength: 1
                type: string
                description: The default storage, written as a job's runConfig.storagePath. A ClusterTrainRuntime's
                  path or URI gets a directory for each namespace.
              volumes:
                description: Claims that the workers mount. Other kinds of volume go in podTemplate.
                items:
                  properties:
                    claimName:
                      description: A PersistentVolumeClaim in the job's namespace.
                      maxLength: 253
                      pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                      type: string
                    mountPath:
                      description: Where the workers find it.
                      maxLength: 1024
                      pattern: ^/
                      type: string
                    subPath:
                      maxLength: 1024
                      minLength: 1
                      type: string
                      description: The directory of the claim to mount, if not all of it.
                    readOnly:
                      type: boolean
                      description: Mount it for reading only.
                  required:
                  - claimName
                  - mountPath
                  type: object
                maxItems: 64
                type: array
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
              queue:
                maxLength: 63
                pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                type: string
                description: The Kueue queue to wait in. Other schedulers' queues go in podTemplate.
              podTemplate:
                description: A PodTemplateSpec, whose container named trainer is the workers'. The other
                  fields win over it.
                type: object
                x-kubernetes-preserve-unknown-fields: true
            type: object
            x-kubernetes-validations:
            - rule: '!has(self.storagePath) || self.storagePath.matches(''^(/|[a-z][a-z0-9+.-]*://.|(default|none)$)'')'
              message: use pvc://claim/dir, an absolute path on a mounted volume, a URI such as s3://b/dir,
                or the word default or none
              fieldPath: .storagePath
            - rule: '!has(self.storagePath) || !self.storagePath.startsWith(''pvc://'') || (self.storagePath.matches(''^pvc://[a-z0-9][a-z0-9.-]*(/|$)'')
                && !(self.storagePath + ''/'').contains(''/../''))'
              message: write it as pvc://claim/dir, with the claim's name in lower case and no '..'
              fieldPath: .storagePath
            - rule: '!has(self.storagePath) || !self.storagePath.matches(''(?i)^[^/]*://[^/]*:.*@|[?].*@|[?&][^=&]*(key|password|secret|sig|signature|token)='')'
              message: 'every job''s status shows this path: give the credentials in env'
              fieldPath: .storagePath
        x-kubernetes-validations:
        - rule: self.metadata.name != 'none'
          message: 'choose another metadata.name: a job names none to do without a runtime'
