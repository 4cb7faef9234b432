"""Reaching Flink's Java classes, and the bridge's, through Py4J."""

import json
import os
import re
import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import cache
from typing import Any

from py4j.protocol import Py4JJavaError
from pyflink.java_gateway import get_gateway
from pyflink.util.exceptions import JavaException
from pyflink.util.java_utils import to_jarray

from spanner_sink import errors
from spanner_sink.flink.jar import connector_jar

Java = Any
"""A Py4J proxy of a Java object."""

DEDUPLICATE = {"table.exec.sink.require-on-conflict": "false"}
"""Makes DO DEDUPLICATE the meaning of an insert that has no ON CONFLICT."""


def flink() -> Java:
    """The package org.apache.flink."""
    return get_gateway().jvm.org.apache.flink


def is_a(value: Java, class_name: str) -> bool:
    """Whether the object's class is, or extends, the one of this unqualified name."""
    cls = value.getClass()
    while cls is not None and cls.getSimpleName() != class_name:
        cls = cls.getSuperclass()
    return cls is not None


@cache
def topology() -> Java:
    """An instance of Topology.java, through which Py4J can call its static methods."""
    jvm = get_gateway().jvm
    urls = to_jarray(jvm.java.net.URL, [jvm.java.net.URL(connector_jar().as_uri())])
    loader = jvm.java.net.URLClassLoader(urls, jvm.Thread.currentThread().getContextClassLoader())
    return loader.loadClass("spannersink.Topology").newInstance()


def ship_jar(j_configuration: Java) -> None:
    option, jar = flink().configuration.PipelineOptions.JARS, connector_jar().as_uri()
    if jar not in (jars := list(j_configuration.get(option) or ())):
        j_configuration.set(option, [*jars, jar])


def describe_program() -> None:
    """Have the workers that this JVM starts see what this program sees: see Python.java.

    It stays in the JVM, and so out of the graph of a job that runs elsewhere.
    """
    path = os.pathsep.join(map(os.path.abspath, sys.path))
    program = {"python": sys.executable, "directory": os.getcwd(), "path": path}
    text = json.dumps(program | {"environment": dict(os.environ)})
    get_gateway().jvm.System.setProperty("spanner-sink.program", text)


@contextmanager
def planning(j_tenv: Java, settings: Mapping[str, str]) -> Iterator[None]:
    """Plan with these settings, where the user has not chosen, and leave no trace of them."""
    # The optimizer works only on a JVM thread that has made a table environment, and Py4J moves to
    # a new one whenever another Python thread happens to free a Java object.
    api = flink().table.api
    api.TableEnvironment.create(api.EnvironmentSettings.inStreamingMode())
    config = j_tenv.getConfig()
    ours = [key for key in settings if not config.toMap().containsKey(key)]
    for key in ours:
        config.set(key, settings[key])
    try:
        yield
    finally:
        for key in ours:
            config.getConfiguration().removeKey(key)
            # Planning copies the table's settings there.
            j_tenv.getPlanner().getExecEnv().getConfiguration().removeKey(key)


def worker_error(trace: str) -> errors.SpannerSinkError | None:
    """The error of ours that a Java stack trace quotes, as near as text can give it."""
    found = re.findall(r"spanner_sink\.[\w.]*\.(\w+Error): (.*?)(?=\n\tat |\Z)", trace, re.DOTALL)
    if not found:
        return None
    name, message = found[-1]
    known = {"ConfigurationError": errors.ConfigurationError, "SchemaError": errors.SchemaError}
    return known.get(name, errors.SpannerSinkError)(message.strip())


@contextmanager
def raising_our_errors() -> Iterator[None]:
    try:
        yield
    except (Py4JJavaError, JavaException) as error:
        if ours := worker_error(str(error)):
            raise ours from None
        raise
