apiVersion: v1
kind: Namespace
metadata:
  name: nodekit-operator
  labels:
    pod-security.kubernetes.io/enforce: restricted
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: nodekit-operator
  namespace: nodekit-operator
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: nodekit-operator
rules:
  - apiGroups: [""]
    resources: [pods]
    verbs: [list, watch, patch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: nodekit-operator
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: nodekit-operator
subjects:
  - kind: ServiceAccount
    name: nodekit-operator
    namespace: nodekit-operator
