# Health checks for Millrace's six kinds, as a patch:
#
#   kubectl patch -n argocd configmap argocd-cm --type merge --patch-file health.yaml
#
# A wildcard works only in the single key `resource.customizations`, where a patch would replace the
# checks that you already have.
data:
  resource.customizations.health.millrace.dev_Topic: &check |
    local status = obj.status or {}
    if status.observedGeneration == obj.metadata.generation then
      local health = {Ready = "Healthy", Reconciling = "Progressing", Stalled = "Degraded"}
      -- Exactly one of the three is true.
      for _, condition in ipairs(status.conditions or {}) do
        if condition.status == "True" and health[condition.type] then
          return {status = health[condition.type], message = condition.message}
        end
      end
    end
    return {status = "Progressing", message = "waiting for the Millrace operator"}
  resource.customizations.health.millrace.dev_Subscription: *check
  resource.customizations.health.millrace.dev_ConsumerGroup: *check
  resource.customizations.health.millrace.dev_Schema: *check
  resource.customizations.health.millrace.dev_BrokerPool: *check
  resource.customizations.health.millrace.dev_BackupPlan: *check
