# From the top of the checkout: docker build --file docker/Dockerfile --tag lancegate .
FROM python:3.12-slim-trixie AS build
ARG EXTRAS=all
COPY . /source
RUN python -m venv /opt/lancegate && /opt/lancegate/bin/pip install --no-cache-dir "/source[$EXTRAS]"

FROM python:3.12-slim-trixie
# `lancegate backup` runs pg_dump, which must be no older than the database. This one is 17, as in compose.yaml.
RUN apt-get update \
    && apt-get install --yes --no-install-recommends postgresql-client \
    && rm -r /var/lib/apt/lists/*
RUN useradd --uid 10001 lancegate && install --directory --owner lancegate /data
COPY --from=build /opt/lancegate /opt/lancegate
ENV PATH=/opt/lancegate/bin:$PATH LANCEGATE_HOME=/data/home
USER 10001
VOLUME /data
EXPOSE 8400 8401
ENTRYPOINT ["lancegate"]
CMD ["serve", "--host", "0.0.0.0"]
