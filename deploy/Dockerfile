# From the repository's root: docker build --file deploy/Dockerfile --tag streamsns .
ARG BASE=python:3.15-slim-trixie

# The kernels are compiled for a class of CPU, not for the machine that builds the image.
# So they load on every node, and every node computes the same scores.
FROM ${BASE} AS amd64
ARG CPU=x86-64-v3
ENV NUMBA_CPU_NAME=${CPU}

FROM ${BASE} AS arm64
ARG CPU=generic
ENV NUMBA_CPU_NAME=${CPU}

FROM ${TARGETARCH}
# Unset, the features would be the host's, whatever the name says.
ENV NUMBA_CPU_FEATURES="" \
    NUMBA_CACHE_LOCATOR_CLASSES=prebuilt_kernels.Locator,UserProvidedCacheLocator,UserWideCacheLocator \
    PATH=/opt/streamsns/bin:${PATH}

COPY . /opt/source
RUN python3 -m venv /opt/streamsns \
    && pip install --quiet --no-cache-dir --disable-pip-version-check --only-binary :all: \
        --constraint /opt/source/constraints.txt "/opt/source[aws,registry]" \
    && install -m 644 /opt/source/deploy/image/prebuilt_kernels.py /opt/streamsns/lib/python3*/site-packages/ \
    && rm -r /opt/source
RUN NUMBA_CACHE_DIR=/opt/streamsns/kernels/${NUMBA_CPU_NAME} python -I -m prebuilt_kernels \
    && chmod -R a+rX /opt/streamsns/kernels

# All interfaces, by IPv6 and IPv4, since probes come from outside. Idle BLAS threads would only take memory.
ENV STREAMSNS_METRICS_HOST=:: \
    OPENBLAS_NUM_THREADS=1
# A number, so that Kubernetes can verify runAsNonRoot.
USER 10001:10001
EXPOSE 9464
ENTRYPOINT ["streamsns"]
CMD ["run"]
