# One node of a small web shop. It fits a machine with 2 CPUs and 4Gi.
apiVersion: scheduling.k8s.io/v1
kind: PriorityClass
metadata: {name: customer-facing}
value: 1000
---
apiVersion: v1
kind: Pod
metadata: {name: kube-proxy, namespace: kube-system}
spec:
  priorityClassName: system-node-critical
  containers:
    - name: kube-proxy
      image: kube-proxy
      resources:
        requests: {cpu: 100m, memory: 64Mi}
---
apiVersion: v1
kind: Pod
metadata: {name: postgres, namespace: shop}
spec:
  priorityClassName: customer-facing
  containers:
    - name: postgres
      image: postgres:17
      resources:
        limits: {cpu: 1, memory: 1Gi}
---
apiVersion: v1
kind: Pod
metadata: {name: web, namespace: shop}
spec:
  priorityClassName: customer-facing
  initContainers:
    - name: migrate
      image: shop/web
      resources:
        requests: {cpu: 200m, memory: 128Mi}
        limits: {cpu: 500m, memory: 256Mi}
    - name: envoy
      image: envoy
      restartPolicy: Always
      resources:
        requests: {cpu: 50m, memory: 64Mi}
        limits: {cpu: 200m, memory: 128Mi}
  containers:
    - name: app
      image: shop/web
      resources:
        requests: {cpu: 250m, memory: 256Mi}
        limits: {cpu: 1, memory: 768Mi}
---
apiVersion: v1
kind: Pod
metadata: {name: cache, namespace: shop}
spec:
  containers:
    - name: valkey
      image: valkey:8
      resources:
        requests: {cpu: 100m, memory: 512Mi}
        limits: {memory: 512Mi}
---
apiVersion: v1
kind: Pod
metadata: {name: thumbnails, namespace: shop}
spec:
  containers:
    - name: worker
      image: shop/thumbnails
      resources:
        requests: {cpu: 100m, memory: 128Mi}
---
apiVersion: v1
kind: Pod
metadata: {name: sales-report, namespace: batch}
spec:
  restartPolicy: Never
  containers:
    - name: report
      image: shop/reports
