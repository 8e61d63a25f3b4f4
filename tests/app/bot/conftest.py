import pytest
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import rsa

from tests.service import running_redis


@pytest.fixture(scope="session")
def app_key():
    return rsa.generate_private_key(65537, 2048)


@pytest.fixture(scope="session")
def app_pem(app_key):
    return app_key.private_bytes(
        serialization.Encoding.PEM, serialization.PrivateFormat.TraditionalOpenSSL, serialization.NoEncryption()
    ).decode()


@pytest.fixture(scope="module")
def private_redis_url():
    with running_redis() as url:
        yield url
