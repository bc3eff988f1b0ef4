# Egress's own code, on top of its libraries (install-dependencies.sh). `egress setup` builds it.
ARG BASE
FROM ${BASE}
COPY egress /opt/egress/code/egress
# The bundle holds the modules in the order in which a run needs them.
RUN /opt/egress/bin/python -m compileall -q --invalidation-mode unchecked-hash /opt/egress/code \
    && /opt/egress/bin/python -m egress.in_container.bundle --record \
        egress.in_container.tripwire.program uvloop.loop egress.gateway \
        egress.addons.engine.listeners egress.addons.engine egress.git egress.registries \
        egress.addons.scripts
CMD ["/opt/egress/bin/python", "-m", "egress.in_container.bundle", "egress.addons.engine"]
