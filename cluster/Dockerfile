# One image for the scheduler, the workers and the CronJob. From the top of the repository:
#   docker build -f cluster/Dockerfile --build-arg EXTRAS=s3,kubernetes -t tallwide .
# The client must run the same commit, on the same minor version of Python.
ARG PYTHON=3.12
FROM python:${PYTHON}-slim
ARG EXTRAS=s3
COPY pyproject.toml README.md /source/
COPY pipeline /source/pipeline
RUN pip install --no-cache-dir "/source[${EXTRAS}]" && rm -r /source && useradd --create-home tallwide
USER tallwide
WORKDIR /home/tallwide
CMD ["tallwide", "--help"]
