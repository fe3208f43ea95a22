# The image for Vertex, Dataflow and Airflow. From the checkout:
#   docker build -t IMAGE .
#   docker build -t IMAGE --build-arg TARGET=setup-gpu --build-context code=path/to/my_task .
FROM scratch AS code

FROM python:3.11-bookworm
ARG TARGET=setup
COPY . /app/headrace
RUN make -C /app/headrace "$TARGET" && rm -rf /root/.cache/uv
ENV PATH=/app/headrace/.venv/bin:/usr/local/nvidia/bin:$PATH
# Vertex and GKE mount the GPU's driver here.
ENV LD_LIBRARY_PATH=/usr/local/nvidia/lib:/usr/local/nvidia/lib64

# Dataflow starts its workers with this program. Vertex and Airflow give their own commands.
COPY --from=apache/beam_python3.11_sdk:2.78.0 /opt/apache/beam /opt/apache/beam
ENV RUN_PYTHON_SDK_IN_DEFAULT_ENVIRONMENT=1
ENTRYPOINT ["/opt/apache/beam/boot"]

COPY --from=code / /app/code
