"""Certificates of the kinds that people make with openssl."""

import subprocess

FOR_LOOPBACK = "subjectAltName=IP:127.0.0.1"


def certificate(folder, name, signer=None, extensions=None):
    """Makes NAME.crt and NAME.key. With a signer and no extensions, it is of version 1."""

    def openssl(words):
        subprocess.run(["openssl", *words.split()], cwd=folder, check=True, capture_output=True)

    new = f"req -new -nodes -newkey rsa:2048 -keyout {name}.key -subj /CN={name}"
    if signer is None:
        openssl(f"{new} -x509 -out {name}.crt")
    else:
        openssl(f"{new} -out {name}.csr")
        (folder / "extensions").write_text(extensions or "")
        sign = f"x509 -req -in {name}.csr -CA {signer}.crt -CAkey {signer}.key -out {name}.crt"
        openssl(sign + (" -extfile extensions" if extensions else ""))
    return folder / f"{name}.crt"
