# A patch that teaches Argo CD a TrainJob's health.
# Do not apply it as it is: see docs/tasks/use-gitops.md.
apiVersion: v1
kind: ConfigMap
metadata:
  name: argocd-cm
data:
  resource.customizations.health.trainshed.dev_TrainJob: |
    local status = obj.status or {}
    if status.observedGeneration == nil or status.observedGeneration ~= obj.metadata.generation then
      return {status = "Progressing", message = "waiting for the trainshed operator"}
    end

    local holds = {}
    for _, condition in ipairs(status.conditions or {}) do
      holds[condition.type] = condition.status == "True"
    end

    local health = "Progressing"
    if holds.Stalled then
      health = "Degraded"
    elseif holds.Ready and holds.Suspended then
      health = "Suspended"
    elseif holds.Ready then
      -- Also while it trains or restarts, or a sync would wait for the whole run.
      health = "Healthy"
    end
    return {status = health, message = status.message}
