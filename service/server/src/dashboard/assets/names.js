// Hosts and projects by id. A large fleet's lists are megabytes, so pages share them for a minute.

import { get } from "./api.js";
import { link } from "./dom.js";

const KEPT_MS = 60_000;
let kept = null;

class Names {
  constructor({ hosts }, { projects }) {
    this.hosts = hosts;
    this.hostsById = new Map(hosts.map((host) => [host.uuid, host]));
    this.projects = new Map(projects.map(({ id, name }) => [id, name]));
    this.readAt = Date.now();
  }

  host = (id) => this.hostsById.get(id)?.name ?? id;
  project = (id) => this.projects.get(id) ?? id;
  hostLink = (id) => link("host", { id }, this.host(id));
  projectLink = (id) => link("fleet", { project: id }, this.project(id));

  owner(owner) {
    const [[kind, id]] = Object.entries(owner);
    return `${kind} ${kind === "project" ? this.project(id) : id}`;
  }
}

export async function readNames() {
  if (!kept || Date.now() - kept.readAt > KEPT_MS) {
    kept = new Names(...(await Promise.all([get(["v1", "hosts"]), get(["v1", "projects"])])));
  }
  return kept;
}
