"""Reaching Flink's Java classes through Py4J."""

from collections.abc import Sequence
from typing import Any

from pyflink.java_gateway import get_gateway
from pyflink.util.java_utils import to_jarray

Java = Any
"""A Py4J proxy of a Java object."""


def flink() -> Java:
    """The package org.apache.flink."""
    return get_gateway().jvm.org.apache.flink


def is_a(value: Java, class_name: str) -> bool:
    """Whether the object's class is, or extends, the one of this unqualified name."""
    cls = value.getClass()
    while cls is not None and cls.getSimpleName() != class_name:
        cls = cls.getSuperclass()
    return cls is not None


def int_array(values: Sequence[int]) -> Java:
    return to_jarray(get_gateway().jvm.int, values)


def invoke(cls: Java, target: Java, name: str, *arguments: Any) -> Any:
    """Call a method that Py4J cannot see, picked by its name and number of arguments."""
    method = next(
        each
        for each in cls.getDeclaredMethods()
        if each.getName() == name and each.getParameterCount() == len(arguments)
    )
    method.setAccessible(True)
    # By way of a Java list, because Py4J converts Python lists only in a method's arguments.
    return method.invoke(target, get_gateway().jvm.java.util.ArrayList(list(arguments)).toArray())


def call_planner(planner: Java, class_name: str, name: str, *arguments: Any) -> Any:
    """Call a static method of the planner, which has a class loader of its own."""
    loader = planner.getClass().getClassLoader()
    cls = loader.loadClass(f"org.apache.flink.table.planner.{class_name}")
    return invoke(cls, None, name, *arguments)
