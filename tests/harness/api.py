"""Plain JSON calls to OpenStack and Berth. No SDK models lie between a test and what the cloud said."""

import functools

import openstack.config
from keystoneauth1 import session

MICROVERSIONS = {"compute": "compute 2.91", "placement": "placement 1.39"}


class ApiError(Exception):
    def __init__(self, response):
        super().__init__(f"{response.request.method} {response.url}: {response.status_code} {response.text}")
        self.status = response.status_code
        self.response = response


class Endpoint:
    """Each verb returns the decoded body, and raises ApiError for any status but success."""

    def __init__(self, http, url, headers):
        self.url = url.rstrip("/")
        self._http, self._headers = http, headers

    def request(self, method, path, body=None, *, headers=None, **options):
        headers = {**self._headers, **(headers or {})}
        response = self._http.request(
            self.url + path, method, json=body, headers=headers, raise_exc=False, **options
        )
        if not response.ok:
            raise ApiError(response)
        return response

    def _call(self, method, path, body=None, **query):
        response = self.request(method, path, body, params=query)
        return response.json() if response.content else None

    get = functools.partialmethod(_call, "GET")
    put = functools.partialmethod(_call, "PUT")
    post = functools.partialmethod(_call, "POST")
    patch = functools.partialmethod(_call, "PATCH")
    delete = functools.partialmethod(_call, "DELETE")

    def create(self, kind, **fields):
        """POST /things {"thing": fields}, as Keystone has it."""
        return self.post(f"/{kind}s", {kind: fields})[kind]


class Api:
    """The services of a cloud, as one user in one project."""

    def __init__(self, auth, verify=True):
        self.session = session.Session(auth, verify=verify, timeout=300)

    @classmethod
    def of_cloud(cls, name, clouds_yaml=None):
        files = {"config_files": [str(clouds_yaml)], "load_envvars": False} if clouds_yaml else {}
        region = openstack.config.OpenStackConfig(**files).get_one(name)
        return cls(region.get_auth(), region.get_requests_verify_args()[0])

    def _endpoint(self, service_type, version=""):
        catalog = self.session.auth.get_access(self.session).service_catalog
        url = catalog.url_for(service_type=service_type, interface="public").rstrip("/")
        headers = (
            {"OpenStack-API-Version": MICROVERSIONS[service_type]} if service_type in MICROVERSIONS else {}
        )
        return Endpoint(self.session, url.removesuffix(version) + version, headers)

    keystone = property(lambda self: self._endpoint("identity", "/v3"))
    nova = property(lambda self: self._endpoint("compute"))
    placement = property(lambda self: self._endpoint("placement"))
    glance = property(lambda self: self._endpoint("image", "/v2"))
