# What Egress needs in a namespace of its own:
#
#   kubectl create namespace sandboxes
#   kubectl label namespace sandboxes pod-security.kubernetes.io/enforce=restricted
#   kubectl apply --namespace sandboxes --filename rbac.yaml
#
# Whoever has this role can enter every pod of the namespace, other people's gateways included.
apiVersion: v1
kind: ServiceAccount
metadata:
  name: egress
automountServiceAccountToken: false
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: egress
rules:
  - apiGroups: [""]
    resources: [pods]
    verbs: [create, list, watch, delete]
  # A WebSocket begins with a GET. Newer API servers ask for `create` as well.
  - apiGroups: [""]
    resources: [pods/attach, pods/exec]
    verbs: [get, create]
  # Only events say why a Job has no pod, or a pod no network.
  - apiGroups: [""]
    resources: [events]
    verbs: [list]
  - apiGroups: [batch]
    resources: [jobs]
    verbs: [create, delete]
  - apiGroups: [networking.k8s.io]
    resources: [networkpolicies]
    verbs: [create, list, watch, delete]
  # To keep a policy until its pod is gone, where OwnerReferencesPermissionEnforcement is on.
  - apiGroups: [networking.k8s.io]
    resources: [networkpolicies/finalizers]
    verbs: [update]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: egress
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: egress
subjects:
  - kind: ServiceAccount
    name: egress
---
# It allows nothing. A run's own policy adds the way to its gateway, so deleting that one closes
# the workload in altogether.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: egress-workloads
spec:
  podSelector:
    matchLabels:
      egress.role: workload
  policyTypes: [Ingress, Egress]
