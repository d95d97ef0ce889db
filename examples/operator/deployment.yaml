apiVersion: apps/v1
kind: Deployment
metadata:
  name: nodekit-operator
  namespace: nodekit-operator
spec:
  replicas: 1
  # Two versions that word a reason differently would keep undoing each other's patches.
  strategy:
    type: Recreate
  selector:
    matchLabels:
      app.kubernetes.io/name: nodekit-operator
  template:
    metadata:
      labels:
        app.kubernetes.io/name: nodekit-operator
    spec:
      serviceAccountName: nodekit-operator
      securityContext:
        runAsNonRoot: true
        # kopf looks its user up by id, so this has to be one that the image knows: nobody.
        runAsUser: 65534
        runAsGroup: 65534
        seccompProfile:
          type: RuntimeDefault
      containers:
        - name: operator
          image: nodekit-operator:0.1.0 # Built from the Dockerfile beside this file.
          args: [--all-namespaces, "--liveness=http://0.0.0.0:8080/healthz"]
          ports:
            - name: health
              containerPort: 8080
          startupProbe:
            httpGet: {path: /healthz, port: health}
            failureThreshold: 12
          livenessProbe:
            httpGet: {path: /healthz, port: health}
            timeoutSeconds: 10
          resources:
            requests: {cpu: 50m, memory: 128Mi}
            limits: {memory: 512Mi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
