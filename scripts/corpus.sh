#!/usr/bin/env bash
# Unpack text in many languages, code and JSON from Debian and npm packages into DIR, for fit_claude_text.py.
set -euo pipefail
mkdir -p "$1/debs" && cd "$1/debs"
apt-get download fortunes fortunes-{zh,de,es,it,ru,br,pl,cs,bg} \
    manpages manpages-{ja,de,es,fr,id,pt-br,ru,tr,uk,vi,zh,nl} \
    libreoffice-l10n-{ar,bn,hi,mr,te,ta,ko,th,fa,tr,vi,id,ja,zh-cn,zh-tw,gu,pa-in,he,am,kn,ml} \
    libgtk2.0-common gnome-user-docs vlc-l10n
for deb in *.deb; do dpkg -x "$deb" ../root; done
npm install --prefix ../npm --ignore-scripts --no-audit eslint@9 express@5 rxjs@7 webpack@5 jest@29 @types/node@22
