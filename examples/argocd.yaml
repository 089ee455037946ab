# Merge this into Argo CD's argocd-cm, so that it judges Drover's kinds by their conditions.
apiVersion: v1
kind: ConfigMap
metadata:
  name: argocd-cm
data:
  resource.customizations: |
    infra.virtrigaud.io/*: &drover
      health.lua: |
        local health = {status = "Progressing", message = "Drover has not seen it yet"}
        for _, c in ipairs(obj.status and obj.status.conditions or {}) do
          if c.observedGeneration == obj.metadata.generation then
            if c.type == "Stalled" and c.status == "True" then
              return {status = "Degraded", message = c.message}
            elseif c.type == "Ready" then
              health = {status = c.status == "True" and "Healthy" or "Progressing", message = c.message}
            end
          end
        end
        return health
    drover.dev/IPPool: *drover
    drover.dev/DiskClaim: *drover
    drover.dev/MigrationPlan: *drover
