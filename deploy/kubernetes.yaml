# Two replicas on PostgreSQL. docs/guides/deploy.md says how to make the image and the Secret.
apiVersion: v1
kind: ConfigMap
metadata:
  name: animus-gate
data:
  gate.yaml: |
    http:
      resource: https://gate.example.com/mcp
      issuer: https://login.example.com
      identity: {tenant: org_id}
  deleting.cedar: |
    @id("ask-to-delete")
    @reason("An agent deletes a task only with a person's approval.")
    forbid (principal, action == Action::"animus.subject.delete", resource)
    when { context.via.model }
    unless { context has approval };
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: animus-gate
spec:
  replicas: 2
  selector:
    matchLabels: {app: animus-gate}
  template:
    metadata:
      labels: {app: animus-gate}
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        fsGroup: 10001
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: gate
          image: animus-gate:0.2.0
          env:
            - {name: ANIMUS_DATABASE_URL_FILE, value: /secrets/database-url}
            - {name: ANIMUS_SECRET_KEY_FILE, value: /secrets/secret-key}
          ports:
            - {name: http, containerPort: 8480}
          # /health fails while the database is down, which a restart would not fix.
          readinessProbe:
            httpGet: {path: /health, port: http}
            periodSeconds: 5
            timeoutSeconds: 3
          livenessProbe:
            httpGet: {path: /live, port: http}
          # The first replica of a new release upgrades the tables before it listens.
          startupProbe:
            httpGet: {path: /live, port: http}
            periodSeconds: 2
            failureThreshold: 150
          resources:
            requests: {cpu: 250m, memory: 256Mi}
            limits: {memory: 1Gi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: project, mountPath: /project/.animus, readOnly: true}
            - {name: secrets, mountPath: /secrets, readOnly: true}
      volumes:
        - name: project
          configMap:
            name: animus-gate
            # A file that is not listed here is not mounted. Add each policy, and upstreams.lock.
            items:
              - {key: gate.yaml, path: gate.yaml}
              - {key: deleting.cedar, path: policies/deleting.cedar}
        - name: secrets
          secret: {secretName: animus-gate, defaultMode: 288} # 0440
---
apiVersion: v1
kind: Service
metadata:
  name: animus-gate
spec:
  selector: {app: animus-gate}
  ports:
    - {name: http, port: 80, targetPort: http}
