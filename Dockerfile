FROM python:3.11-slim AS build
RUN pip install --no-cache-dir uv==0.14.0
ENV UV_PROJECT_ENVIRONMENT=/opt/estimable UV_COMPILE_BYTECODE=1 UV_PYTHON_DOWNLOADS=never
WORKDIR /source
# The dependencies have a layer of their own, which a change to the code leaves cached.
COPY pyproject.toml uv.lock README.md ./
RUN uv sync --frozen --no-dev --no-cache --no-install-project
COPY engine engine
COPY app app
RUN uv sync --frozen --no-dev --no-cache --no-editable

FROM python:3.11-slim
RUN useradd --uid 10001 --no-create-home estimable && install -d -o estimable -m 700 /data
COPY --from=build /opt/estimable /opt/estimable
ENV PATH=/opt/estimable/bin:$PATH ESTIMABLE_DATA_DIR=/data
USER 10001
VOLUME /data
EXPOSE 8000
HEALTHCHECK --interval=15s --timeout=5s --start-period=15s \
    CMD ["python", "-c", "import http.client as h; c = h.HTTPConnection('127.0.0.1', 8000); c.request('GET', '/healthz'); assert c.getresponse().status == 200"]
ENTRYPOINT ["estimable"]
CMD ["serve", "--host", "0.0.0.0"]
