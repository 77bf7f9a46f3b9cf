# From the top of the checkout: docker build --file docker/Dockerfile --tag lancegate .
FROM python:3.12-slim AS build
COPY . /source
RUN python -m venv /opt/lancegate && /opt/lancegate/bin/pip install --no-cache-dir /source

FROM python:3.12-slim
RUN useradd --system --uid 10001 lancegate && install --directory --owner lancegate /data
COPY --from=build /opt/lancegate /opt/lancegate
ENV PATH=/opt/lancegate/bin:$PATH LANCEGATE_HOME=/data/home
USER lancegate
VOLUME /data
EXPOSE 8400
ENTRYPOINT ["lancegate"]
CMD ["serve", "--host", "0.0.0.0"]
