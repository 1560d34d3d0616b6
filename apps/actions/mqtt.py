"""Publishes to an MQTT broker."""

import logging
import os
import socket
import struct
import threading
import time
from contextlib import suppress
from typing import Any

from paho.mqtt.client import Client
from paho.mqtt.enums import CallbackAPIVersion

from edgepose.apps.actions.bindings import BrokerConfig
from edgepose.errors import InputError, OutputError, summarize_error
from edgepose.files import read_text

_PROBE_TOPIC = "edgepose/probe"
_MIN_ACKNOWLEDGEMENT_WAIT_S = 0.25  # a message that has been sent is given time for its answer
_log = logging.getLogger(__name__)


def _read_password(broker: BrokerConfig) -> str | None:
    if broker.password_file:
        return read_text(broker.password_file).strip("\r\n")
    if broker.password_env and broker.password_env not in os.environ:
        # The name is omitted, in case the password itself was written there.
        raise InputError("mqtt.password_env must name an environment variable that is set")
    return os.environ[broker.password_env] if broker.password_env else None


class MqttPublisher:
    """A connection to a broker, which reconnects automatically.

    Args:
        broker: The address and credentials.
        timeout_s: The limit for connecting, and for each message.

    Raises:
        InputError: If the password or the CA file cannot be read.
    """

    def __init__(self, broker: BrokerConfig, timeout_s: float) -> None:
        self._address = broker.host, broker.port or (8883 if broker.tls else 1883)
        self.name = "the MQTT broker at {}:{}".format(*self._address)
        self._timeout_s = timeout_s
        self._answered, self._connected = threading.Event(), threading.Event()
        self._refusal = ""
        self._client = client = Client(CallbackAPIVersion.VERSION2)
        client.connect_timeout = timeout_s
        client.reconnect_delay_set(1, 4)
        client.on_connect, client.on_disconnect = self._on_connect, self._on_disconnect
        self._probe_answered = threading.Event()
        client.on_unsubscribe = lambda *_: self._probe_answered.set()
        if broker.username:
            client.username_pw_set(broker.username, _read_password(broker))
        if broker.tls:
            try:
                client.tls_set(str(broker.ca_file) if broker.ca_file else None)
            except OSError as error:
                raise InputError(f"cannot read mqtt.ca_file {broker.ca_file}: {summarize_error(error)}") from error

    def connect(self) -> None:
        """Starts connecting. An unreachable broker is retried; a rejected login or certificate raises `OutputError`."""
        try:
            self._client.connect(*self._address)
        except ValueError as error:  # includes a failed certificate check, which a retry cannot fix
            raise OutputError(f"cannot connect to {self.name}: {summarize_error(error)}") from error
        except OSError as error:
            _log.warning("cannot reach %s: %s; still trying", self.name, summarize_error(error))
            self._client.connect_async(*self._address)
            self._answered.set()
        self._client.loop_start()
        self._answered.wait(self._timeout_s)
        if self._refusal:
            self.close()
            raise OutputError(f"{self.name} refused the connection ({self._refusal}); check the [mqtt] table")

    def publish(self, topic: str, payload: str, retain: bool) -> None:
        """Publishes with QoS 1 and waits for the acknowledgement. A message that fails is never sent later.

        Args:
            topic: The topic.
            payload: The message.
            retain: Whether the broker keeps the message.

        Raises:
            TimeoutError: If the broker is not connected, or does not respond, within the timeout.
        """
        deadline = time.monotonic() + self._timeout_s
        if not self._connected.wait(self._timeout_s):
            raise TimeoutError(self._refusal or f"no connection within {self._timeout_s:g} s")
        # A suspended broker acts on whatever is in its socket when it resumes, so a request without any effect goes
        # first, and the message follows only an answer.
        self._probe_answered.clear()
        self._client.unsubscribe(_PROBE_TOPIC)
        if self._probe_answered.wait(deadline - time.monotonic()):
            message = self._client.publish(topic, payload, qos=1, retain=retain)
            with suppress(RuntimeError):  # the connection was lost
                message.wait_for_publish(max(deadline - time.monotonic(), _MIN_ACKNOWLEDGEMENT_WAIT_S))
                if message.is_published():
                    return
        self._client.drop_out_messages()  # paho would resend the message after reconnecting
        self._abort_connection()
        raise TimeoutError(f"no acknowledgement within {self._timeout_s:g} s")

    def _abort_connection(self) -> None:
        """Makes paho reconnect, and the kernel discard the unsent bytes that it would otherwise retransmit."""
        self._connected.clear()
        if isinstance(connection := self._client.socket(), socket.socket):
            with suppress(OSError):
                connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
                connection.shutdown(socket.SHUT_RDWR)

    def close(self) -> None:
        """Disconnects, and stops the network thread."""
        self._client.disconnect()
        self._client.loop_stop()

    def _on_connect(self, _client: Any, _data: Any, _flags: Any, reason: Any, _properties: Any) -> None:
        self._refusal = str(reason) if reason.is_failure else ""
        if not reason.is_failure:
            self._connected.set()
        self._answered.set()

    def _on_disconnect(self, *_: Any) -> None:
        self._connected.clear()
        self._answered.set()
