# A standing cluster with no operator. Jobs in the namespace reach it at tcp://tallwide-scheduler:8786.
apiVersion: apps/v1
kind: Deployment
metadata: {name: tallwide-scheduler}
spec:
  selector:
    matchLabels: {app: tallwide, role: scheduler}
  template:
    metadata:
      labels: {app: tallwide, role: scheduler}
    spec:
      containers:
        - name: scheduler
          image: registry.example.com/tallwide
          command: [dask, scheduler]
---
apiVersion: v1
kind: Service
metadata: {name: tallwide-scheduler}
spec:
  selector: {app: tallwide, role: scheduler}
  ports:
    - {name: scheduler, port: 8786}
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: tallwide-workers}
spec:
  replicas: 4
  selector:
    matchLabels: {app: tallwide, role: worker}
  template:
    metadata:
      labels: {app: tallwide, role: worker}
    spec:
      containers:
        - name: worker
          image: registry.example.com/tallwide
          command: [dask, worker, "tcp://tallwide-scheduler:8786", --local-directory=/scratch]
          # Keep these in step with the resources. Dask would go by the cores of the whole node.
          args: [--nthreads=2, --memory-limit=2GiB]
          resources:
            requests: {cpu: "2", memory: 2Gi}
            limits: {memory: 2Gi}
          volumeMounts:
            - {name: scratch, mountPath: /scratch}
      volumes:
        - {name: scratch, emptyDir: {}}
---
# XGBoost's channel has no authentication, so only the cluster's own pods may reach a worker.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: {name: tallwide-workers}
spec:
  podSelector:
    matchLabels: {app: tallwide, role: worker}
  ingress:
    - from:
        - podSelector:
            matchLabels: {app: tallwide}
