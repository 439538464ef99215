# Sourced by ams.sh and check.sh, with the name of an extra of setup.py as its argument.
# Creates and activates .venv in the checkout, and installs the project there. The interpreter is the version in
# .python-version, or $PYTHON if that is set. A change of setup.py or .python-version triggers a new install.

checkout=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
venv=$checkout/.venv
stamp=$venv/installed-$1
python_version=$(<"$checkout/.python-version")

# Usage: install_system_packages REASON DEBIAN_PACKAGE...
install_system_packages() {
    if [ "$(id -u)" != 0 ] || ! command -v apt-get >/dev/null; then
        echo "error: $1. On Debian or Ubuntu, run: sudo apt-get install ${*:2}" >&2
        exit 1
    fi
    apt-get update -qq
    DEBIAN_FRONTEND=noninteractive apt-get install -qq --no-install-recommends "${@:2}"
}

# Usage: has_required_version INTERPRETER
has_required_version() {
    [ "$("$1" -c 'import sys; print("%d.%d" % sys.version_info[:2])' 2>/dev/null)" = "$python_version" ]
}

# Prints the command of the required interpreter, which uv installs if it is missing.
find_interpreter() {
    local candidate
    for candidate in $(type -ap "python$python_version" python3); do
        if has_required_version "$candidate"; then
            echo "$candidate"
            return
        fi
    done
    if ! { command -v uv && uv python install "$python_version"; } >&2; then
        echo "error: Python $python_version not found. Install it, for example with: pipx run uv python install $python_version" >&2
        return 1
    fi
    uv python find --system "$python_version"
}

if ! cat "$checkout/setup.py" "$checkout/.python-version" | cmp -s - "$stamp"; then
    {
        if [ ! -x "$venv/bin/pip" ] || { [ -z "${PYTHON:-}" ] && ! has_required_version "$venv/bin/python"; }; then
            interpreter=${PYTHON:-$(find_interpreter)}
            "$interpreter" -c "import ensurepip" ||
                install_system_packages "$interpreter has no venv module" "python$python_version-venv"
            "$interpreter" -m venv --clear "$venv"
        fi
        "$venv/bin/python" -m pip install --no-compile --editable "$checkout[$1]"
        "$venv/bin/python" -c "import cv2" 2>/dev/null ||
            install_system_packages "OpenCV cannot be imported" libgl1 libglib2.0-0
        cat "$checkout/setup.py" "$checkout/.python-version" >"$stamp"
    } >&2
fi
export PATH=$venv/bin:$PATH
unset PYTHONDONTWRITEBYTECODE  # the install compiles nothing, so modules must be cached on first use
