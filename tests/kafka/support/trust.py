"""A certificate authority and an issuer of tokens, made with OpenSSL as docs/operations/security.md shows."""

import base64
import json
import ssl
import subprocess
import time

ISSUER = "https://issuer.example"


class Trust:
    def __init__(self, folder):
        self._folder = folder
        new = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 2"
        self._openssl(f"{new} -subj /CN=ca -keyout ca.key -out ca.crt -addext keyUsage=keyCertSign")
        self._openssl(
            f"{new} -subj /CN=millrace -keyout tls.key -out tls.crt -CA ca.crt -CAkey ca.key"
            " -addext basicConstraints=CA:FALSE -addext subjectAltName=DNS:localhost,IP:127.0.0.1"
        )
        self._openssl("genrsa -out issuer.key 2048")
        modulus = bytes.fromhex(self._openssl("rsa -in issuer.key -noout -modulus").decode().split("=")[1])
        (folder / "keys.json").write_text(json.dumps({"keys": [{"kty": "RSA", "e": "AQAB", "n": _base64(modulus)}]}))

        self.ca_file = str(folder / "ca.crt")
        self.tls = ssl.create_default_context(cafile=self.ca_file)
        self.admin_arguments = [
            f"--ca-file={self.ca_file}",
            f"--cert-file={folder}/tls.crt",
            f"--key-file={folder}/tls.key",
        ]
        self.broker_arguments = [*self.admin_arguments, f"--token-issuer={ISSUER}", f"--token-keys={folder}/keys.json"]

    def token(self, account, seconds=3600):
        """A token for `NAMESPACE:NAME`."""
        claims = {"iss": ISSUER, "aud": "millrace", "sub": f"system:serviceaccount:{account}"}
        claims["iat"] = int(time.time())
        claims["exp"] = claims["iat"] + seconds
        signed = ".".join(_base64(json.dumps(part).encode()) for part in [{"alg": "RS256"}, claims])
        return f"{signed}.{_base64(self._openssl('dgst -sha256 -sign issuer.key -binary', signed.encode()))}"

    def _openssl(self, arguments, stdin=b""):
        command = ["openssl", *arguments.split()]
        return subprocess.run(command, cwd=self._folder, input=stdin, capture_output=True, check=True).stdout


def _base64(raw):
    return base64.urlsafe_b64encode(raw).decode().rstrip("=")
