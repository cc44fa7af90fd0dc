# For packaging/build, which lays the files out and defines the macros that are used here.

# The files are packaged as they are, whichever distribution builds them.
%global __os_install_post %{nil}
%global debug_package %{nil}
%global _build_id_links none
%global _binary_payload w6.gzdio

Name: laneyard
Version: %{laneyard_version}
Release: 1
Summary: %{laneyard_summary}
License: Apache-2.0
Packager: The Laneyard project
Requires(post): /usr/bin/systemd-sysusers, coreutils, findutils
Requires: coreutils, util-linux
Recommends: ca-certificates, e2fsprogs, kmod, mdadm, nvme-cli, xfsprogs

%description
%{laneyard_description}

%install
cp -a "%{laneyard_tree}/." "%{buildroot}"

%post -f %{laneyard_scripts}/after-install

%preun -f %{laneyard_scripts}/before-remove

%postun -f %{laneyard_scripts}/after-remove

%files
%defattr(-,root,root,-)
%dir /etc/laneyard
%config(noreplace) %verify(not group) /etc/laneyard/*.yaml
/usr/bin/laneyard
/usr/lib/systemd/system/laneyard-*
/usr/lib/systemd/system-preset/80-laneyard.preset
/usr/lib/sysusers.d/laneyard.conf
/usr/lib/udev/rules.d/70-laneyard-switchtec.rules
/usr/share/laneyard
/usr/share/bash-completion/completions/laneyard
/usr/share/fish/vendor_completions.d/laneyard.fish
/usr/share/zsh/site-functions/_laneyard
%doc /usr/share/doc/laneyard
%doc /usr/share/man/man1/laneyard*
%license /usr/share/licenses/laneyard
