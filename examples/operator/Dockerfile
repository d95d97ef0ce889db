# From the checkout's root: docker build -f examples/operator/Dockerfile -t nodekit-operator:0.1.0 .
FROM python:3.13-slim AS build
COPY pyproject.toml README.md LICENSE /nodekit/
COPY src /nodekit/src
RUN python -m venv /venv && /venv/bin/pip install --no-cache-dir /nodekit "kopf~=1.45"

FROM python:3.13-slim
COPY --from=build /venv /venv
COPY examples/operator/annotator.py /app/
USER 65534:65534
ENTRYPOINT ["/venv/bin/kopf", "run", "/app/annotator.py"]
CMD ["--all-namespaces"]
